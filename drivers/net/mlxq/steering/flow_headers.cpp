// The items of one layer of a pattern: the outer headers, or those inside a tunnel.
#include <utility>

#include "flow_item.h"

namespace mlxq {
namespace {

bool is_vlan_type(Masked<rte_be16_t> type) {
    return type.is_whole() && (type.value == RTE_BE16(RTE_ETHER_TYPE_VLAN) ||
                               type.value == RTE_BE16(RTE_ETHER_TYPE_QINQ));
}

// A pattern can ask for a tag in three ways: by the EtherType before it, by has_vlan or
// has_more_vlan, and by a vlan item. The card's EtherType is the one after all tags, so a tag's own
// is taken out of `type`.
Masked<uint8_t> kind_of_tag(const rte_flow_item& item, Masked<rte_be16_t>& type,
                            Masked<uint8_t> has_tag, bool has_item) {
    if (!has_item && !is_vlan_type(type)) {
        return !has_tag.is_used() ? Masked<uint8_t>{} : has_tag.value != 0 ? customer_tag : no_tag;
    }
    const auto [value, mask] = std::exchange(type, {});
    const bool is_service = mask == UINT16_MAX && value == RTE_BE16(RTE_ETHER_TYPE_QINQ);
    if (has_tag.value != has_tag.mask ||
        (!is_service && value != (RTE_BE16(RTE_ETHER_TYPE_VLAN) & mask))) {
        refuse(item, "before a tag, the type can only be 0x8100 or 0x88a8, and has_vlan only 1");
    }
    return is_service ? service_tag : customer_tag;
}

// Returns the item's has_more_vlan.
Masked<uint8_t> parse_vlan(const rte_flow_item& item, Masked<rte_be16_t>& tci, Headers& layer) {
    constexpr std::array<uint8_t, sizeof(rte_flow_item_vlan)> id_only{0x0f, 0xff};
    ItemFields<rte_flow_item_vlan> fields(item, &id_only);
    fields.take(offsetof(rte_vlan_hdr, vlan_tci), tci);
    fields.take(offsetof(rte_vlan_hdr, eth_proto), layer.ether_type);
    const auto has_more = fields.take_bits<uint8_t>(sizeof(rte_vlan_hdr), 1);
    fields.require_none_left("a vlan item's reserved bits cannot be matched");
    return has_more;
}

// Returns the last item. Two tags may start with either kind, unless the eth item names one.
const rte_flow_item& parse_tags(Pattern& pattern, Headers& layer, bool names_first_kind) {
    const rte_flow_item& first = pattern.consume();
    const auto has_more = parse_vlan(first, layer.tci, layer);
    const bool has_second = pattern.is_next(RTE_FLOW_ITEM_TYPE_VLAN);
    const auto second_kind = kind_of_tag(first, layer.ether_type, has_more, has_second);
    pattern.ask_backend(first);
    layer.second_tag = second_kind;
    if (second_kind.value != 0 && !names_first_kind) {
        layer.tag = {};
    }
    const rte_flow_item& last = has_second ? pattern.consume() : first;
    if (has_second &&
        (parse_vlan(last, layer.second_tci, layer).value != 0 || is_vlan_type(layer.ether_type))) {
        refuse(last, "the card matches two tags at most");
    }
    return last;
}

void parse_ethernet(Pattern& pattern, Headers& layer) {
    constexpr size_t has_vlan_at = RTE_ALIGN_CEIL(sizeof(rte_ether_hdr), 2);
    const rte_flow_item& item = pattern.consume();
    ItemFields<rte_flow_item_eth> fields(item, &mask_of<rte_flow_item_eth, 0, 12>);
    fields.take(offsetof(rte_ether_hdr, dst_addr), layer.destination);
    fields.take(offsetof(rte_ether_hdr, src_addr), layer.source);
    fields.take(offsetof(rte_ether_hdr, ether_type), layer.ether_type);
    const auto has_vlan = fields.take_bits<uint8_t>(has_vlan_at, 1);
    fields.require_none_left("an eth item's reserved bits cannot be matched");
    const bool names_type = layer.ether_type.is_used();
    const bool has_item = pattern.is_next(RTE_FLOW_ITEM_TYPE_VLAN);
    const auto kind = kind_of_tag(item, layer.ether_type, has_vlan, has_item);
    pattern.ask_backend(item);
    layer.tag = kind;
    const rte_flow_item& last = has_item ? parse_tags(pattern, layer, names_type) : item;
    pattern.ask_backend(last);
    if (layer.ether_type.is_partial()) {
        refuse(last, "the card matches a whole EtherType; mask with 0xffff");
    }
}

void parse_ipv4(const rte_flow_item& item, Headers& layer) {
    constexpr size_t addresses = offsetof(rte_ipv4_hdr, src_addr);
    ItemFields<rte_flow_item_ipv4> fields(item, &mask_of<rte_flow_item_ipv4, addresses, 8>);
    fields.take(addresses, layer.source_ipv4);
    fields.take(offsetof(rte_ipv4_hdr, dst_addr), layer.destination_ipv4);
    fields.take(offsetof(rte_ipv4_hdr, next_proto_id), layer.protocol);
    fields.take(offsetof(rte_ipv4_hdr, type_of_service), layer.traffic_class);
    fields.take(offsetof(rte_ipv4_hdr, time_to_live), layer.hop_limit);
    layer.is_fragment =
        fields.take_fragment(offsetof(rte_ipv4_hdr, fragment_offset),
                             RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK));
    fields.require_none_left(
        "of IPv4, the card matches at most the addresses, protocol, TOS, TTL and fragments");
}

void parse_ipv6(const rte_flow_item& item, Headers& layer) {
    constexpr size_t addresses = offsetof(rte_ipv6_hdr, src_addr);
    constexpr uint8_t has_frag_ext = 1 << 2;
    ItemFields<rte_flow_item_ipv6> fields(item, &mask_of<rte_flow_item_ipv6, addresses, 32>);
    fields.take(addresses, layer.source_ipv6);
    fields.take(offsetof(rte_ipv6_hdr, dst_addr), layer.destination_ipv6);
    fields.take(offsetof(rte_ipv6_hdr, proto), layer.protocol);
    fields.take(offsetof(rte_ipv6_hdr, hop_limits), layer.hop_limit);
    layer.flow_label = fields.take_bits<rte_be32_t>(0, RTE_BE32(RTE_IPV6_HDR_FL_MASK));
    const auto [value, mask] = fields.take_bits<rte_be32_t>(0, RTE_BE32(RTE_IPV6_HDR_TC_MASK));
    layer.traffic_class = {static_cast<uint8_t>(rte_be_to_cpu_32(value) >> RTE_IPV6_HDR_TC_SHIFT),
                           static_cast<uint8_t>(rte_be_to_cpu_32(mask) >> RTE_IPV6_HDR_TC_SHIFT)};
    const auto fragment = fields.take_bits(sizeof(rte_ipv6_hdr), has_frag_ext);
    layer.is_fragment = {fragment.value != 0, fragment.is_used()};
    fields.require_none_left(
        "of IPv6, the card matches the addresses, protocol, traffic class, flow label, hop limit "
        "and has_frag_ext");
}

// `is_denied` says whether the item itself rules the header out.
void require_fragment_header(const rte_flow_item& item, Headers& layer, bool is_denied = false) {
    if (is_denied || layer.is_fragment.value != layer.is_fragment.mask) {
        refuse(item, "the pattern asks for a fragment header, and also for none", EINVAL);
    }
    layer.is_fragment = {1, 1};
}

// The card's protocol is the one after all extension headers.
void parse_ipv6_fragment(const rte_flow_item& item, Headers& layer) {
    using Item = rte_flow_item_ipv6_frag_ext;
    ItemFields<Item> fields(item, &mask_of<Item, 0, 1>);
    const auto range = fields.take_fragment(offsetof(rte_ipv6_fragment_ext, frag_data),
                                            RTE_BE16(RTE_IPV6_FRAG_USED_MASK));
    const bool has_other_protocol =
        layer.protocol.is_used() && layer.protocol.value != IPPROTO_FRAGMENT;
    require_fragment_header(item, layer, range.value != range.mask || has_other_protocol);
    fields.take(offsetof(rte_ipv6_fragment_ext, next_header), layer.protocol);
    fields.require_none_left("of a fragment header, the card matches only the next header");
}

// For a protocol number that may be an extension header's, which the card's protocol never is.
void read_extension_header(const rte_flow_item& item, Headers& layer) {
    const uint8_t protocol = layer.protocol.value;
    if (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_DSTOPTS) {
        refuse(item, "the card skips extension headers; name the protocol that follows them");
    }
    if (protocol == IPPROTO_FRAGMENT) {
        require_fragment_header(item, layer);
        layer.protocol = {};
    }
}

void parse_network(Pattern& pattern, Headers& layer) {
    const bool is_ipv4 = pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV4);
    const Network version = is_ipv4 ? Network::ipv4 : Network::ipv6;
    const rte_flow_item* item = &pattern.consume();
    if (!layer.admits(version)) {
        refuse(*item, "the EtherType before this item is another protocol's", EINVAL);
    }
    layer.network = version;
    pattern.ask_backend(*item);
    (is_ipv4 ? parse_ipv4 : parse_ipv6)(*item, layer);
    if (!is_ipv4 && pattern.is_next(RTE_FLOW_ITEM_TYPE_IPV6_FRAG_EXT)) {
        item = &pattern.consume();
        parse_ipv6_fragment(*item, layer);
    }
    pattern.ask_backend(*item);
    if (layer.protocol.is_partial()) {
        refuse(*item, "the card matches a whole protocol number; mask with 0xff");
    }
    if (!is_ipv4 && layer.protocol.is_used()) {
        read_extension_header(*item, layer);
    }
}

void parse_tcp(const rte_flow_item& item, Headers& layer) {
    ItemFields<rte_flow_item_tcp> fields(item, &mask_of<rte_flow_item_tcp, 0, 4>);
    fields.take(offsetof(rte_tcp_hdr, src_port), layer.source_port);
    fields.take(offsetof(rte_tcp_hdr, dst_port), layer.destination_port);
    fields.take(offsetof(rte_tcp_hdr, tcp_flags), layer.tcp_flags);
    fields.require_none_left("of TCP, the card matches at most the ports and flags");
}

void parse_udp(const rte_flow_item& item, Headers& layer) {
    ItemFields<rte_flow_item_udp> fields(item, &mask_of<rte_flow_item_udp, 0, 4>);
    fields.take(offsetof(rte_udp_hdr, src_port), layer.source_port);
    fields.take(offsetof(rte_udp_hdr, dst_port), layer.destination_port);
    fields.require_none_left("of UDP, the card matches only the ports");
}

void parse_icmp(const rte_flow_item& item, Headers& layer) {
    ItemFields<rte_flow_item_icmp> fields(item, &mask_of<rte_flow_item_icmp, 0, 2>);
    fields.take(offsetof(rte_icmp_hdr, icmp_type), layer.icmp_type_and_code);
    fields.take(offsetof(rte_icmp_hdr, icmp_ident), layer.icmp_echo);
    fields.require_none_left("the card cannot match ICMP's checksum");
}

void parse_icmp6(const rte_flow_item& item, Headers& layer) {
    ItemFields<rte_flow_item_icmp6> fields(item, &mask_of<rte_flow_item_icmp6, 0, 2>);
    fields.take(offsetof(rte_flow_item_icmp6, type), layer.icmp_type_and_code);
    fields.require_none_left("the card cannot match ICMPv6's checksum");
}

void parse_esp(const rte_flow_item& item, Headers& layer) {
    ItemFields<rte_flow_item_esp> fields(item, &mask_of<rte_flow_item_esp, 0, 4>);
    fields.take(offsetof(rte_esp_hdr, spi), layer.spi);
    fields.require_none_left("of ESP, the card matches only the SPI");
}

void parse_transport(Pattern& pattern, Headers& layer) {
    struct Kind {
        rte_flow_item_type type;
        Transport transport;
        Network network;
        void (*parse)(const rte_flow_item&, Headers&);
    };
    static constexpr Kind kinds[]{
        {RTE_FLOW_ITEM_TYPE_TCP, Transport::tcp, Network::any, parse_tcp},
        {RTE_FLOW_ITEM_TYPE_UDP, Transport::udp, Network::any, parse_udp},
        {RTE_FLOW_ITEM_TYPE_ICMP, Transport::icmp, Network::ipv4, parse_icmp},
        {RTE_FLOW_ITEM_TYPE_ICMP6, Transport::icmp6, Network::ipv6, parse_icmp6},
        {RTE_FLOW_ITEM_TYPE_ESP, Transport::esp, Network::any, parse_esp},
    };
    const Kind* kind = std::ranges::find(kinds, pattern.next().type, &Kind::type);
    if (kind == std::end(kinds)) {
        return;
    }
    const rte_flow_item& item = pattern.consume();
    if (kind->network != Network::any && kind->network != layer.network) {
        refuse(item, "icmp follows ipv4, and icmp6 follows ipv6", EINVAL);
    }
    pattern.set_transport(item, layer, kind->transport);
    kind->parse(item, layer);
    pattern.ask_backend(item);
}

}  // namespace

void parse_headers(Pattern& pattern, Headers& layer) {
    if (pattern.is_next(RTE_FLOW_ITEM_TYPE_ETH)) {
        parse_ethernet(pattern, layer);
    }
    if (pattern.is_ip_next()) {
        parse_network(pattern, layer);
        parse_transport(pattern, layer);
    }
}

}  // namespace mlxq
