// From an rte_flow pattern to a Match: the outer headers, a tunnel, and the headers inside it.
#include <rte_vxlan.h>

#include "flow_item.h"
#include "flow_rule.h"

namespace mlxq {
namespace {

// Narrows a field to the one value that an item implies. Returns false if it has another.
template <typename Field>
bool imply(Masked<Field>& field, Field value) {
    const bool agrees = field.value == (value & field.mask);
    field = {value, std::numeric_limits<Field>::max()};
    return agrees;
}

const rte_flow_item& begin_tunnel(Pattern& pattern) {
    const rte_flow_item& item = pattern.consume();
    pattern.match.is_tunnel = true;
    pattern.ask_backend(item);
    return item;
}

const rte_flow_item& begin_udp_tunnel(Pattern& pattern, uint16_t port, const char* where) {
    const rte_flow_item& item = begin_tunnel(pattern);
    Headers& outer = pattern.match.outer;
    if (outer.transport != Transport::udp ||
        !imply(outer.destination_port, rte_cpu_to_be_16(port))) {
        refuse(item, where);
    }
    return item;
}

const rte_flow_item& begin_gre(Pattern& pattern) {
    const rte_flow_item& item = begin_tunnel(pattern);
    if (pattern.match.outer.network == Network::any) {
        refuse(item, "GRE needs an ipv4 or ipv6 item before it", EINVAL);
    }
    pattern.set_transport(item, pattern.match.outer, Transport::gre);
    return item;
}

constexpr size_t vni_at = offsetof(rte_vxlan_hdr, vx_vni);

template <typename Item>
Masked<rte_be32_t> take_vni(ItemFields<Item>& fields) {
    const auto vni = fields.take_bits(vni_at, RTE_BE32(0xffffff00));
    return {vni.value << 8, vni.mask << 8};
}

void parse_vxlan(Pattern& pattern) {
    const rte_flow_item& item =
        begin_udp_tunnel(pattern, RTE_VXLAN_DEFAULT_PORT,
                         "the card finds VXLAN only after a udp item, on port 4789");
    ItemFields<rte_flow_item_vxlan> fields(item, &mask_of<rte_flow_item_vxlan, vni_at, 3>);
    pattern.match.vni = take_vni(fields);
    fields.require_none_left("of VXLAN, the card matches only the VNI");
}

void parse_vxlan_gpe(Pattern& pattern) {
    using Item = rte_flow_item_vxlan_gpe;
    const rte_flow_item& item =
        begin_udp_tunnel(pattern, RTE_VXLAN_GPE_DEFAULT_PORT,
                         "the card finds VXLAN-GPE only after a udp item, on port 4790");
    Match& match = pattern.match;
    ItemFields<Item> fields(item, &mask_of<Item, vni_at, 3>);
    fields.take(0, match.gpe_flags);
    fields.take(3, match.gpe_protocol);
    match.gpe_vni = take_vni(fields);
    fields.require_none_left("of VXLAN-GPE, the card matches the flags, protocol and VNI");
    const uint8_t next = pattern.is_next(RTE_FLOW_ITEM_TYPE_ETH)    ? RTE_VXLAN_GPE_TYPE_ETH
                         : pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV4) ? RTE_VXLAN_GPE_TYPE_IPV4
                         : pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV6) ? RTE_VXLAN_GPE_TYPE_IPV6
                                                                    : 0;
    if (next != 0 && !match.gpe_protocol.is_used()) {
        imply(match.gpe_protocol, next);
    }
}

// The flags that say whether a checksum, a key and a sequence number follow.
constexpr rte_be16_t gre_flags = RTE_BE16(0xb000);
constexpr rte_be16_t gre_has_key = RTE_BE16(0x2000);

void parse_gre_key(const rte_flow_item& item, Match& match) {
    if ((match.gre_flags.mask & ~match.gre_flags.value & gre_has_key) != 0) {
        refuse(item, "the gre item before this one has no key", EINVAL);
    }
    match.gre_flags.value |= gre_has_key;
    match.gre_flags.mask |= gre_has_key;
    ItemFields<rte_be32_t> fields(item, &mask_of<rte_be32_t, 0, 4>);
    fields.take(0, match.gre_key);
    fields.require_none_left("");
}

void parse_gre(Pattern& pattern) {
    Match& match = pattern.match;
    ItemFields<rte_flow_item_gre> fields(begin_gre(pattern), &mask_of<rte_flow_item_gre, 2, 2>);
    match.gre_flags = fields.take_bits(0, gre_flags);
    fields.take(2, match.gre_protocol);
    fields.require_none_left("of GRE, the card matches the C, K and S flags, protocol and key");
    if (pattern.is_next(RTE_FLOW_ITEM_TYPE_GRE_KEY)) {
        parse_gre_key(pattern.consume(), match);
    }
    const uint16_t next = pattern.is_next(RTE_FLOW_ITEM_TYPE_ETH)    ? RTE_ETHER_TYPE_TEB
                          : pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV4) ? RTE_ETHER_TYPE_IPV4
                          : pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV6) ? RTE_ETHER_TYPE_IPV6
                                                                     : 0;
    if (next != 0 && !match.gre_protocol.is_used()) {
        imply(match.gre_protocol, rte_cpu_to_be_16(next));
    }
}

// NVGRE is GRE with a key alone, around Ethernet. The key holds the TNI and the flow id.
void parse_nvgre(Pattern& pattern) {
    Match& match = pattern.match;
    const rte_flow_item& item = begin_gre(pattern);
    ItemFields<rte_flow_item_nvgre> fields(item, &mask_of<rte_flow_item_nvgre, 4, 3>);
    fields.take(0, match.gre_flags);
    fields.take(2, match.gre_protocol);
    fields.take(4, match.gre_key);
    fields.require_none_left("");
    if (!imply(match.gre_flags, gre_has_key) ||
        !imply(match.gre_protocol, RTE_BE16(RTE_ETHER_TYPE_TEB))) {
        refuse(item, "NVGRE has the flags 0x2000 and the protocol 0x6558", EINVAL);
    }
    match.gre_flags.mask = gre_flags;
}

void parse_label(const rte_flow_item& item, Match& match) {
    constexpr std::array<uint8_t, sizeof(rte_flow_item_mpls)> label_only{0xff, 0xff, 0xf0};
    ItemFields<rte_flow_item_mpls> fields(item, &label_only);
    fields.take(0, match.mpls);
    fields.require_none_left("");
}

// Only in UDP or GRE is MPLS a tunnel, whose inner headers the card finds.
void parse_mpls(Pattern& pattern) {
    constexpr uint16_t udp_port = 6635;
    constexpr rte_be16_t ether_type = RTE_BE16(RTE_ETHER_TYPE_MPLS);
    constexpr const char* where =
        "the card finds MPLS after eth or gre, with the type 0x8847, and on UDP port 6635";
    Match& match = pattern.match;
    if (match.outer.transport == Transport::udp) {
        parse_label(begin_udp_tunnel(pattern, udp_port, where), match);
        return;
    }
    const rte_flow_item& item = pattern.consume();
    const bool in_gre = match.outer.transport == Transport::gre;
    if ((!in_gre && match.outer.network != Network::any) ||
        !imply(in_gre ? match.gre_protocol : match.outer.ether_type, ether_type)) {
        refuse(item, where);
    }
    parse_label(item, match);
    pattern.ask_backend(item);
}

void parse_tunnel(Pattern& pattern) {
    Headers& outer = pattern.match.outer;
    if (pattern.is_next(RTE_FLOW_ITEM_TYPE_VXLAN)) {
        parse_vxlan(pattern);
    } else if (pattern.is_next(RTE_FLOW_ITEM_TYPE_VXLAN_GPE)) {
        parse_vxlan_gpe(pattern);
    } else if (pattern.is_next(RTE_FLOW_ITEM_TYPE_NVGRE)) {
        parse_nvgre(pattern);
    } else if (pattern.is_ip_next() && outer.transport == Transport::any) {
        pattern.match.is_tunnel = true;
        pattern.set_transport(
            pattern.next(), outer,
            pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV4) ? Transport::ipv4 : Transport::ipv6);
    } else {
        if (pattern.is_next(RTE_FLOW_ITEM_TYPE_GRE)) {
            parse_gre(pattern);
        }
        if (pattern.is_next(RTE_FLOW_ITEM_TYPE_MPLS)) {
            parse_mpls(pattern);
        }
    }
}

}  // namespace

Match parse_pattern(const rte_flow_item* items, const Backend& backend) {
    Pattern pattern(items, backend);
    parse_headers(pattern, pattern.match.outer);
    parse_tunnel(pattern);
    if (pattern.match.is_tunnel) {
        parse_headers(pattern, pattern.match.inner);
    }
    if (!pattern.is_next(RTE_FLOW_ITEM_TYPE_END)) {
        refuse(pattern.next(),
               "mlxq matches eth, vlan, ipv4 or ipv6, and tcp, udp, icmp, icmp6 or esp, in this "
               "order, and the same inside one tunnel: vxlan, vxlan-gpe, gre, nvgre, mpls or IP");
    }
    return pattern.match;
}

}  // namespace mlxq
