#include <rte_flow.h>

#include <array>
#include <list>

#include "fuzz.h"
#include "port.h"

namespace mlxq::fuzz {
namespace {

constexpr unsigned queues = 4;

// Each part is a block of exactly its type's size, so that ASan sees a read past it.
class RuleParts {
public:
    explicit RuleParts(Input& input) : input_(input) {}

    std::vector<rte_flow_item> pattern();
    std::vector<rte_flow_action> actions();

private:
    const void* keep(std::vector<uint8_t> bytes) {
        return blocks_.emplace_back(std::move(bytes)).data();
    }

    template <typename T>
    const void* keep_value(const T& value) {
        const auto* start = reinterpret_cast<const uint8_t*>(&value);
        return keep({start, start + sizeof(value)});
    }

    const void* block(size_t size) { return keep(input_.bytes(size)); }
    const void* rss();

    Input& input_;
    std::list<std::vector<uint8_t>> blocks_;
};

std::vector<rte_flow_item> RuleParts::pattern() {
    static constexpr std::pair<rte_flow_item_type, size_t> kinds[]{
        {RTE_FLOW_ITEM_TYPE_ETH, sizeof(rte_flow_item_eth)},
        {RTE_FLOW_ITEM_TYPE_IPV4, sizeof(rte_flow_item_ipv4)},
        {RTE_FLOW_ITEM_TYPE_UDP, sizeof(rte_flow_item_udp)},
        {RTE_FLOW_ITEM_TYPE_VXLAN, sizeof(rte_flow_item_vxlan)},
        {RTE_FLOW_ITEM_TYPE_VLAN, sizeof(rte_flow_item_vlan)},
        {RTE_FLOW_ITEM_TYPE_IPV6, sizeof(rte_flow_item_ipv6)},
        {RTE_FLOW_ITEM_TYPE_TCP, sizeof(rte_flow_item_tcp)},
        {RTE_FLOW_ITEM_TYPE_VOID, 1},
        {RTE_FLOW_ITEM_TYPE_GRE, sizeof(rte_flow_item_gre)},
        {RTE_FLOW_ITEM_TYPE_GRE_KEY, sizeof(rte_be32_t)},
        {RTE_FLOW_ITEM_TYPE_NVGRE, sizeof(rte_flow_item_nvgre)},
        {RTE_FLOW_ITEM_TYPE_MPLS, sizeof(rte_flow_item_mpls)},
        {RTE_FLOW_ITEM_TYPE_VXLAN_GPE, sizeof(rte_flow_item_vxlan_gpe)},
        {RTE_FLOW_ITEM_TYPE_ICMP, sizeof(rte_flow_item_icmp)},
        {RTE_FLOW_ITEM_TYPE_ICMP6, sizeof(rte_flow_item_icmp6)},
        {RTE_FLOW_ITEM_TYPE_ESP, sizeof(rte_flow_item_esp)},
        {RTE_FLOW_ITEM_TYPE_IPV6_FRAG_EXT, sizeof(rte_flow_item_ipv6_frag_ext)},
    };
    std::vector<rte_flow_item> items(input_.below(10));
    for (rte_flow_item& item : items) {
        const auto [type, size] = input_.pick(kinds);
        item.type = type;
        item.spec = input_.one_in(2) ? block(size) : nullptr;
        item.mask = input_.one_in(4) ? block(size) : nullptr;
        item.last = input_.one_in(16) ? block(size) : nullptr;
    }
    items.push_back({RTE_FLOW_ITEM_TYPE_END, nullptr, nullptr, nullptr});
    return items;
}

const void* RuleParts::rss() {
    std::vector<uint8_t> numbers;
    for (unsigned count = input_.below(2 * queues); count > 0; --count) {
        numbers.insert(numbers.end(), {static_cast<uint8_t>(input_.below(queues + 1)), 0});
    }
    rte_flow_action_rss rss{};
    rss.func = static_cast<rte_eth_hash_function>(input_.below(RTE_ETH_HASH_FUNCTION_MAX));
    rss.level = input_.below(4);
    rss.types = input_.one_in(2) ? input_.take<uint64_t>() : RTE_ETH_RSS_IP;
    rss.key_len = input_.pick(std::array{0, 40, 52, 1});
    rss.key = input_.one_in(4) ? nullptr : static_cast<const uint8_t*>(block(rss.key_len));
    rss.queue_num = numbers.size() / sizeof(uint16_t);
    rss.queue = static_cast<const uint16_t*>(keep(numbers));
    return keep_value(rss);
}

std::vector<rte_flow_action> RuleParts::actions() {
    static constexpr std::array kinds{RTE_FLOW_ACTION_TYPE_QUEUE, RTE_FLOW_ACTION_TYPE_DROP,
                                      RTE_FLOW_ACTION_TYPE_RSS,   RTE_FLOW_ACTION_TYPE_MARK,
                                      RTE_FLOW_ACTION_TYPE_FLAG,  RTE_FLOW_ACTION_TYPE_VOID,
                                      RTE_FLOW_ACTION_TYPE_COUNT};
    std::vector<rte_flow_action> actions((1 + input_.below(4)) % 4);
    for (rte_flow_action& action : actions) {
        action.type = input_.pick(kinds);
        if (input_.one_in(16)) {
            action.conf = nullptr;
        } else if (action.type == RTE_FLOW_ACTION_TYPE_RSS) {
            action.conf = rss();
        } else if (action.type == RTE_FLOW_ACTION_TYPE_QUEUE) {
            action.conf = keep_value(rte_flow_action_queue{uint16_t(input_.below(queues + 1))});
        } else {
            action.conf = block(sizeof(rte_flow_action_mark));
        }
    }
    actions.push_back({RTE_FLOW_ACTION_TYPE_END, nullptr});
    return actions;
}

uint16_t started_port() {
    load_driver();
    // Never closed: EAL's threads outlive this program's statics.
    static const auto* port =
        new bench::Port({.name = "net_mlxq", .device = "net_mlxq0,iface=sim0", .burst_mode = ""},
                        {.queues = queues, .descriptors = 64, .rss = true});
    return port->id();
}

}  // namespace

// The card takes every rule that the driver calls valid, and the others get a reason.
void flows(Input& input) {
    const uint16_t port = started_port();
    rte_flow_attr attributes{};
    attributes.ingress = 1;
    attributes.priority = input.below(6);
    if (input.one_in(16)) {
        attributes = input.take<rte_flow_attr>();
    }
    RuleParts parts(input);
    const auto actions = parts.actions();
    const auto pattern = parts.pattern();

    rte_flow_error error{};
    const bool valid =
        rte_flow_validate(port, &attributes, pattern.data(), actions.data(), &error) == 0;
    expect(valid || (error.message != nullptr && error.message[0] != '\0'), "a reason");
    rte_flow* flow = rte_flow_create(port, &attributes, pattern.data(), actions.data(), &error);
    expect(valid == (flow != nullptr), "that validate and create agree");
    expect(flow == nullptr || rte_flow_destroy(port, flow, &error) == 0, "that destroy works");
}

}  // namespace mlxq::fuzz
