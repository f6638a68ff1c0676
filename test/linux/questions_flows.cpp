// The questions about RSS and rules.
#include <linux/if_ether.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <vector>

#include "questions.h"

namespace {

using Spec = std::vector<uint8_t>;
using Specs = std::vector<Spec>;

template <typename T>
Spec spec(unsigned type, T fields = {}) {
    fields.type = static_cast<ibv_flow_spec_type>(type);
    fields.size = sizeof fields;
    const auto* bytes = reinterpret_cast<const uint8_t*>(&fields);
    return {bytes, bytes + sizeof fields};
}

Spec ethernet(ibv_flow_eth_filter value = {}, ibv_flow_eth_filter mask = {}, unsigned inner = 0) {
    return spec(IBV_FLOW_SPEC_ETH | inner, ibv_flow_spec_eth{.val = value, .mask = mask});
}

Spec ether_type(uint16_t value, uint16_t mask = 0xffff, unsigned inner = 0) {
    return ethernet({.ether_type = htons(value)}, {.ether_type = htons(mask)}, inner);
}

Spec ipv4(ibv_flow_ipv4_ext_filter value = {}, ibv_flow_ipv4_ext_filter mask = {},
          unsigned inner = 0) {
    return spec(IBV_FLOW_SPEC_IPV4_EXT | inner, ibv_flow_spec_ipv4_ext{.val = value, .mask = mask});
}

Spec ipv6(ibv_flow_ipv6_filter value = {}, ibv_flow_ipv6_filter mask = {}) {
    return spec(IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv6{.val = value, .mask = mask});
}

Spec ports(unsigned type, uint16_t value = 0, uint16_t mask = 0) {
    return spec(type, ibv_flow_spec_tcp_udp{.val = {htons(value)}, .mask = {htons(mask)}});
}

Spec vxlan(uint32_t value, uint32_t mask, unsigned inner = 0) {
    return spec(IBV_FLOW_SPEC_VXLAN_TUNNEL | inner,
                ibv_flow_spec_tunnel{.val = {htonl(value)}, .mask = {htonl(mask)}});
}

Spec tag(uint32_t id) {
    return spec(IBV_FLOW_SPEC_ACTION_TAG, ibv_flow_spec_action_tag{.tag_id = id});
}

Spec drop() {
    return spec<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP);
}

ibv_flow* create_flow(ibv_qp* qp, const Specs& specs, ibv_flow_attr attributes = {.port = 1}) {
    Spec bytes(sizeof attributes);
    for (const Spec& each : specs) {
        bytes.insert(bytes.end(), each.begin(), each.end());
    }
    attributes.size = bytes.size();
    attributes.num_of_specs = specs.size();
    std::memcpy(bytes.data(), &attributes, sizeof attributes);
    return ibv_create_flow(qp, reinterpret_cast<ibv_flow_attr*>(bytes.data()));
}

void ask_about_specs(ibv_qp* qp) {
    const auto ask = [&](const std::string& name, const Specs& specs) {
        made("flow " + name, create_flow(qp, specs), ibv_destroy_flow);
    };
    constexpr unsigned inner = IBV_FLOW_SPEC_INNER;
    const Spec udp = ports(IBV_FLOW_SPEC_UDP);
    const Spec tcp = ports(IBV_FLOW_SPEC_TCP);
    ask("of no specs", {});
    ask("of ten specs", Specs(10, ethernet()));
    ask("of eleven specs", Specs(11, ethernet()));
    ask("for part of a MAC", {ethernet({{2, 0x10}}, {{0xff, 0xf0}})});
    ask("for multicast", {ethernet({{1}}, {{1}})});
    ask("for a MAC outside its mask", {ethernet({{2, 1}}, {{0xff}})});
    ask("for a VLAN", {ethernet({.vlan_tag = htons(5)}, {.vlan_tag = htons(0xfff)})});
    ask("for a VLAN priority",
        {ethernet({.vlan_tag = htons(0x2000)}, {.vlan_tag = htons(0xf000)})});
    ask("for a VLAN with no mask", {ethernet({.vlan_tag = htons(5)})});
    for (const uint16_t type : {ETH_P_IP, ETH_P_IPV6, ETH_P_ARP, ETH_P_MPLS_UC, ETH_P_MPLS_MC}) {
        ask(fmt::format("for type {:#x} and IPv4", type), {ether_type(type), ipv4()});
        ask(fmt::format("for type {:#x} and IPv6", type), {ether_type(type), ipv6()});
    }
    ask("for part of a type and IPv4", {ether_type(ETH_P_IP, 0xff00), ipv4()});
    ask("for IPv4 and IPv6", {ipv4(), ipv6()});
    ask("for an IPv4 prefix", {ipv4({.dst_ip = htonl(0x0a000000)}, {.dst_ip = htonl(0xff000000)})});
    ask("for an address outside its mask", {ipv4({.dst_ip = 3}, {.dst_ip = 1})});
    ask("for a TOS", {ipv4({.tos = 0xb9}, {.tos = 0xff})});
    ask("for a TTL", {ipv4({.ttl = 1}, {.ttl = 0xff})});
    ask("for IPv4 flags", {ipv4({.flags = 1}, {.flags = 1})});
    ask("for a protocol with no mask", {ipv4({.proto = 6})});
    ask("for protocol 17 and UDP", {ipv4({.proto = 17}, {.proto = 0xff}), udp});
    ask("for protocol 6 and UDP", {ipv4({.proto = 6}, {.proto = 0xff}), udp});
    ask("for part of a protocol and UDP", {ipv4({.proto = 1}, {.proto = 0xf}), udp});
    ask("for a hop limit", {ipv6({.hop_limit = 1}, {.hop_limit = 0xff})});
    ask("for a traffic class", {ipv6({.traffic_class = 1}, {.traffic_class = 0xff})});
    ask("for a flow label", {ipv6({.flow_label = htonl(1)}, {.flow_label = htonl(0xfffff)})});
    ask("for a wide flow label", {ipv6({}, {.flow_label = htonl(0x1fffff)})});
    ask("for UDP with no IP", {udp});
    ask("for UDP before IP", {udp, ipv4()});
    ask("for TCP and UDP", {ipv4(), tcp, udp});
    ask("for a range of ports", {ipv4(), ports(IBV_FLOW_SPEC_TCP, 0x100, 0xff00)});
    ask("for a port outside its mask", {ipv4(), ports(IBV_FLOW_SPEC_TCP, 0x101, 0xff00)});
    ask("for a VNI", {ipv4(), udp, vxlan(5, 0xffffff)});
    ask("for a VNI alone", {vxlan(5, 0xffffff)});
    ask("for a wide VNI", {ipv4(), udp, vxlan(5, 0x1ffffff)});
    ask("for an inner VNI", {vxlan(5, 0xffffff, inner)});
    ask("for inner headers", {ipv4(), udp, vxlan(0, 0), ethernet({}, {}, inner),
                              ipv4({}, {}, inner), ports(IBV_FLOW_SPEC_TCP | inner, 80, 0xffff)});
    ask("for inner ARP and IPv4", {ether_type(ETH_P_ARP, 0xffff, inner), ipv4({}, {}, inner)});
    ask("with the largest tag", {ethernet(), tag(0xffffff)});
    ask("with too large a tag", {ethernet(), tag(0x1000000)});
    ask("with two tags", {ethernet(), tag(1), tag(2)});
    ask("that drops", {ethernet(), drop()});
    ask("that tags and drops", {ethernet(), tag(1), drop()});
}

void ask_about_attributes(ibv_qp* qp) {
    const auto ask = [&](const std::string& name, ibv_flow_attr attributes, const Specs& specs) {
        made("flow " + name, create_flow(qp, specs, attributes), ibv_destroy_flow);
    };
    for (const uint16_t priority : {15, 16}) {
        ask(fmt::format("of priority {}", priority), {.priority = priority, .port = 1}, {});
    }
    for (const uint8_t port : {0, 2}) {
        ask(fmt::format("on port {}", port), {.port = port}, {});
    }
    for (const uint32_t flag : {1, 2, 4, 8}) {
        ask(fmt::format("with flag {}", flag), {.port = 1, .flags = flag}, {});
        ask(fmt::format("for leftovers with flag {}", flag),
            {.type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1, .flags = flag}, {});
    }
    for (const auto type :
         {IBV_FLOW_ATTR_ALL_DEFAULT, IBV_FLOW_ATTR_MC_DEFAULT, IBV_FLOW_ATTR_SNIFFER}) {
        ask(fmt::format("of type {}", +type), {.type = type, .port = 1}, {});
    }
    ask("for leftovers with a tag", {.type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1}, {tag(1)});
}

// Two rules have one match, and each pair of actions in turn.
void ask_about_duplicates(ibv_qp* qp, ibv_qp* other_qp) {
    const std::array<std::pair<const char*, Specs>, 6> rules{{
        {"plain", {ipv4()}},
        {"tag 0", {ipv4(), tag(0)}},
        {"tag 1", {ipv4(), tag(1)}},
        {"tag 2", {ipv4(), tag(2)}},
        {"drop", {ipv4(), drop()}},
        {"tag 1 and drop", {ipv4(), tag(1), drop()}},
    }};
    for (const auto& [first_name, first] : rules) {
        const auto kept = needed(create_flow(qp, first), ibv_destroy_flow);
        for (const auto& [name, second] : rules) {
            const std::string pair = fmt::format("flow {} after {}", name, first_name);
            made(pair, create_flow(qp, second), ibv_destroy_flow);
            made(pair + ", to another qp", create_flow(other_qp, second), ibv_destroy_flow);
        }
        made(fmt::format("flow drop below {}", first_name),
             create_flow(qp, {ipv4(), drop()}, {.priority = 1, .port = 1}), ibv_destroy_flow);
    }
    // Rules for multicast share one table, whatever their priority.
    const Spec multicast = ethernet({{1}}, {{1}});
    const auto kept = needed(create_flow(qp, {multicast}), ibv_destroy_flow);
    made("flow drop below multicast",
         create_flow(qp, {multicast, drop()}, {.priority = 1, .port = 1}), ibv_destroy_flow);
}

void ask_about_rss(const Card& card, ibv_wq* wq) {
    for (const unsigned log_size : {1, 11, 12, 14}) {
        made(fmt::format("table of 2^{}", log_size), card.create_table(wq, log_size),
             ibv_destroy_rwq_ind_table);
    }
    const auto table = needed(card.create_table(wq, 1), ibv_destroy_rwq_ind_table);
    // From the lowest bit, there are two each for IPv4, IPv6, TCP and UDP, and one for IPsec.
    for (const uint64_t fields : {0x0U, 0x1U, 0x3U, 0xcU, 0x9U, 0x30U, 0x13U, 0x33U, 0xccU, 0xf3U,
                                  0x103U, 0x133U, 0x203U, 0x80000000U, 0x800000c3U}) {
        made(fmt::format("rss fields {:#x}", fields), card.create_rss_qp(table.get(), fields),
             ibv_destroy_qp);
        made(fmt::format("rss fields {:#x} with tunnels", fields),
             card.create_rss_qp(table.get(), fields, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS),
             ibv_destroy_qp);
    }
    for (const uint8_t size : {0, 39, 41}) {
        made(fmt::format("rss key of {}", size), card.create_rss_qp(table.get(), 3, 0, size),
             ibv_destroy_qp);
    }
    made("rss function 2", card.create_rss_qp(table.get(), 3, 0, 40, 2), ibv_destroy_qp);
}

}  // namespace

ibv_rwq_ind_table* Card::create_table(ibv_wq* wq, unsigned log_size) const {
    std::vector<ibv_wq*> entries(size_t{1} << log_size, wq);
    ibv_rwq_ind_table_init_attr attributes{log_size, entries.data(), 0};
    return ibv_create_rwq_ind_table(context.get(), &attributes);
}

ibv_qp* Card::create_rss_qp(ibv_rwq_ind_table* table, uint64_t fields, uint32_t flags,
                            uint8_t key_size, uint8_t function) const {
    std::array<uint8_t, UINT8_MAX> key{};
    ibv_qp_init_attr_ex attributes{
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = pd.get(),
        .rwq_ind_tbl = table,
        .rx_hash_conf = {function, key_size, key.data(), fields},
    };
    mlx5dv_qp_init_attr options{MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, flags};
    return mlx5dv_create_qp(context.get(), &attributes, &options);
}

void ask_about_steering(const Card& card) {
    const auto wq = needed(card.create_wq(), ibv_destroy_wq);
    ask_about_rss(card, wq.get());
    const auto table = needed(card.create_table(wq.get(), 0), ibv_destroy_rwq_ind_table);
    const auto qp = needed(card.create_rss_qp(table.get(), 0), ibv_destroy_qp);
    const auto other_qp = needed(card.create_qp(0, 16), ibv_destroy_qp);
    const auto sender = needed(card.create_qp(16, 0), ibv_destroy_qp);
    // This keeps the kernel from making and destroying a table for each question.
    const auto anchor = needed(create_flow(qp.get(), {ether_type(1)}), ibv_destroy_flow);
    ask_about_specs(qp.get());
    ask_about_attributes(qp.get());
    ask_about_duplicates(qp.get(), other_qp.get());
    made("flow to a qp that only sends", create_flow(sender.get(), {}), ibv_destroy_flow);
    made("flow that drops, on a qp that only sends", create_flow(sender.get(), {drop()}),
         ibv_destroy_flow);
}
