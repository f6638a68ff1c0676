// Turns a rule into the hardware rules and hash QPs of a ConnectX-4 or later.
#include <utility>

#include "mlx5.h"

namespace mlxq {
namespace {

constexpr unsigned ranks = 3;
constexpr unsigned last_priority = 15;

// The types of packet, among those that `headers` match, that `rss_types` hash in different ways.
// The last is for all the rest.
std::vector<std::pair<Network, Transport>> packet_types(const Headers& headers,
                                                        uint64_t rss_types) {
    std::vector<std::pair<Network, Transport>> types;
    for (const Network network : networks) {
        if (headers.transport != Transport::any || !headers.admits(network)) {
            continue;
        }
        const uint64_t addresses = hash_fields_of(network, Transport::any, rss_types);
        for (const Transport transport : {Transport::tcp, Transport::udp, Transport::esp}) {
            if (headers.admits(transport) &&
                hash_fields_of(network, transport, rss_types) != addresses) {
                types.emplace_back(network, transport);
            }
        }
        if (headers.network == Network::any && addresses != 0) {
            types.emplace_back(network, Transport::any);
        }
    }
    types.emplace_back(headers.network, headers.transport);
    return types;
}

// The kernel takes a matcher's rule for multicast if both its IPv4 destination and that one's mask
// begin with the bits 1110 (raw_fs_is_multicast). So a rule for 224.0.0.0/3 is split in two halves.
void keep_out_of_multicast_table(std::vector<Rule>& rules) {
    constexpr rte_be32_t fourth_bit = RTE_BE32(1U << 28);
    for (size_t index = 0, count = rules.size(); index < count; ++index) {
        auto& [value, mask] = rules[index].match.outer.destination_ipv4;
        if (IN_MULTICAST(rte_be_to_cpu_32(value)) && IN_MULTICAST(rte_be_to_cpu_32(mask)) &&
            matcher_only_field(rules[index].match) != nullptr) {
            mask |= fourth_bit;
            Rule upper_half = rules[index];
            upper_half.match.outer.destination_ipv4.value |= fourth_bit;
            rules.push_back(std::move(upper_half));
        }
    }
}

}  // namespace

void Mlx5Backend::attach_rqs(const std::vector<ibv_wq*>& rqs, bool describes_inner) {
    Backend::attach_rqs(rqs, describes_inner);
    describes_inner_ = describes_inner;
}

// The kernel puts rules for multicast addresses in a table of their own, after the others.
// Verbs specs have a way round that, and matchers have none.
RuleOrder Mlx5Backend::order_of(const Match& match) const {
    if (match.is_multicast_only()) {
        return matcher_only_field(match) != nullptr ? RuleOrder::last : RuleOrder::by_priority;
    }
    const bool tests_group_bit = (match.outer.destination.mask[0] & RTE_ETHER_GROUP_ADDR) != 0;
    return tests_group_bit ? RuleOrder::apart : RuleOrder::by_priority;
}

const char* Mlx5Backend::which_rules_go_last() const {
    return "the card tries last a rule for a multicast MAC with a field that needs a matcher, "
           "such as has_vlan or the TTL; such rules need the lowest priority in use";
}

// A hash QP can hash only one packet type. So one rule becomes up to nine hardware rules: IPv4
// and IPv6, each with TCP, UDP, ESP or none of them, and the rest. The more specific come
// first, for which each of rte_flow's priorities takes three of the card's. A drop rule needs a
// QP too.
std::vector<Rule> Mlx5Backend::expand(Rule rule) {
    const RssConfig* given = rule.find<RssConfig>();
    const RssConfig rss = given != nullptr ? *given : RssConfig();
    rule.remove<RssConfig>();
    // As with net/mlx5, the CQEs of a rule for a tunnel describe the inner packet.
    const bool is_tunnel = std::exchange(rule.match.is_tunnel, false);
    const bool tunnels = rss.is_inner || (caps_.parses_tunnels && (describes_inner_ || is_tunnel));
    Headers Match::*const hashed = rss.is_inner ? &Match::inner : &Match::outer;
    std::vector<Rule> rules;
    for (const auto& [network, transport] : packet_types(rule.match.*hashed, rss.types)) {
        const unsigned rank = transport != Transport::any ? 0 : network != Network::any ? 1 : 2;
        const uint64_t fields = hash_fields_of(network, transport, rss.types);
        Rule& added = rules.emplace_back(rule);
        added.priority = std::min(rule.priority * ranks + rank, last_priority);
        (added.match.*hashed).network = network;
        (added.match.*hashed).set_transport(transport);
        added.actions.emplace_back(
            hash_qp(rss, fields | when(rss.is_inner && fields != 0, IBV_RX_HASH_INNER), tunnels));
    }
    keep_out_of_multicast_table(rules);
    return rules;
}

// The filters' rules stay in the multicast table, where other programs' rules for the same
// group get a copy of each frame too.
HardwareRule Mlx5Backend::install(const Rule& rule) const {
    if (matcher_only_field(rule.match) != nullptr) {
        return create_matcher_flow(context(), rule);
    }
    const VerbsFlowOptions options{
        .has_extended_ipv4 = true,
        .keeps_priority = rule.priority / ranks != caps_.flow_priorities};
    const auto create = [&] {
        return own(create_verbs_flow(rule, port_, options), describe_adding(rule.match));
    };
    const SharedCounter* count = rule.find<SharedCounter>();
    return count != nullptr ? (*count)->install(context(), create) : create();
}

Owned<ibv_qp> Mlx5Backend::create_hash_qp(ibv_qp_init_attr_ex& attributes, bool parses_tunnels) {
    mlx5dv_qp_init_attr options{};
    if (parses_tunnels) {
        options.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
        options.create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS;
    }
    return own(mlx5dv_create_qp(context(), &attributes, &options), "create an RSS queue pair");
}

}  // namespace mlxq
