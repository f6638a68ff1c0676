#include "pipeline/fields.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include <bit>

namespace mlxq::sim {
namespace {

void extract_ethernet(Bytes frame, const Layer& layer, unsigned part, Fields& fields) {
    fields.copy(match::destination_mac.in(part), &frame[layer.l2]);
    fields.copy(match::source_mac.in(part), &frame[layer.l2 + sizeof(Mac)]);
    fields.set(match::ether_type.in(part), layer.ether_type);
    const auto& [first, second] = layer.tags;
    if (first.kind != Tag::none) {
        const BitField kind =
            first.kind == Tag::customer ? match::has_customer_tag : match::has_service_tag;
        fields.set(match::tci.in(part), first.tci);
        fields.set(kind.in(part), 1);
    }
    if (second.kind != Tag::none) {
        fields.set(match::second_tci(part), second.tci);
        fields.set(match::has_second_tag(part, second.kind), 1);
    }
    if (layer.ether_type == ETH_P_MPLS_UC && layer.l3 + 4 <= frame.size()) {
        fields.copy(part == match::outer ? match::mpls : match::inner_mpls, &frame[layer.l3]);
    }
}

void extract_transport(Bytes frame, const Layer& layer, unsigned part, Fields& fields) {
    const uint8_t* header = frame.data() + layer.l4;
    if (layer.transport == Transport::tcp) {
        fields.copy(match::tcp_source.in(part), header);
        fields.copy(match::tcp_destination.in(part), header + 2);
        fields.set(match::tcp_flags.in(part), load_be16(header + 12));
    } else if (layer.transport == Transport::udp) {
        fields.copy(match::udp_source.in(part), header);
        fields.copy(match::udp_destination.in(part), header + 2);
    } else if (layer.carries(IPPROTO_ESP, 8)) {
        fields.copy(match::spi(part), header);
    } else if (layer.ip_version == 4 && layer.carries(IPPROTO_ICMP, 8)) {
        fields.copy(match::icmp_type_and_code, header);
        fields.copy(match::icmp_data, header + 4);
    } else if (layer.ip_version == 6 && layer.carries(IPPROTO_ICMPV6, 8)) {
        fields.copy(match::icmp6_type_and_code, header);
        fields.copy(match::icmp6_data, header + 4);
    }
}

void extract_layer(Bytes frame, const Layer& layer, unsigned part, Fields& fields) {
    const auto set = [&](BitField field, uint32_t value) { fields.set(field.in(part), value); };
    if (layer.l2 != layer.l3) {
        extract_ethernet(frame, layer, part, fields);
    }
    if (layer.ip_version == 0) {
        return;
    }
    const bool is_ipv4 = layer.ip_version == 4;
    const uint32_t first_word = load_be32(&frame[layer.l3]);
    set(match::ip_version, layer.ip_version);
    set(match::protocol, layer.protocol);
    set(match::traffic_class, first_word >> (is_ipv4 ? 16 : 20));
    set(match::is_fragment, layer.is_fragment ? 1 : 0);
    set(match::hop_limit, frame[layer.l3 + (is_ipv4 ? 8 : 7)]);
    fields.set(match::flow_label(part), is_ipv4 ? 0 : first_word);
    const uint8_t* addresses = &frame[layer.addresses()];
    fields.copy((is_ipv4 ? match::source_ipv4 : match::source_ipv6).in(part), addresses);
    fields.copy((is_ipv4 ? match::destination_ipv4 : match::destination_ipv6).in(part),
                addresses + layer.address_size());
    extract_transport(frame, layer, part, fields);
}

void extract_tunnel(Bytes frame, const Headers& headers, Fields& fields) {
    const Tunnel tunnel = headers.tunnel;
    const uint8_t* after_udp = frame.data() + headers.outer.payload;
    if (tunnel == Tunnel::vxlan) {
        fields.copy(match::vni, after_udp + 4);
    } else if (tunnel == Tunnel::vxlan_gpe) {
        fields.copy(match::gpe_flags, after_udp);
        fields.copy(match::gpe_protocol, after_udp + 3);
        fields.copy(match::gpe_vni, after_udp + 4);
    } else if (tunnel == Tunnel::gre || tunnel == Tunnel::mpls_in_gre) {
        constexpr uint8_t has_checksum = 0x80;
        constexpr uint8_t has_key = 0x20;
        const uint8_t* gre = &frame[headers.outer.l4];
        fields.set(match::gre_flags, (gre[0] & 0xb0) >> 4);
        fields.copy(match::gre_protocol, gre + 2);
        if ((gre[0] & has_key) != 0) {
            fields.copy(match::gre_key, gre + ((gre[0] & has_checksum) != 0 ? 8 : 4));
        }
    }
    if (headers.mpls != 0 && headers.mpls + 4 <= frame.size()) {
        fields.copy(tunnel == Tunnel::mpls_in_gre ? match::mpls_in_gre : match::mpls_in_udp,
                    &frame[headers.mpls]);
    }
}

}  // namespace

Fields Fields::operator&(const Fields& mask) const {
    Fields masked;
    for (size_t at = 0; at < size; ++at) {
        masked.bytes[at] = bytes[at] & mask.bytes[at];
    }
    return masked;
}

// The terms do not depend on each other, so the processor can overlap them.
size_t Fields::Hasher::operator()(const Fields& fields) const {
    uint64_t hash = 0;
    for (size_t at = 0; at < size; at += sizeof hash) {
        hash += std::rotl(load<uint64_t>(&fields.bytes[at]) * (0x9e3779b97f4a7c15 + 2 * at), 29);
    }
    return hash;
}

Fields extract_fields(Bytes frame, const Headers& headers) {
    Fields fields;
    extract_layer(frame, headers.outer, match::outer, fields);
    extract_tunnel(frame, headers, fields);
    if (headers.has_inner) {
        extract_layer(frame, headers.inner, match::inner, fields);
    }
    return fields;
}

}  // namespace mlxq::sim
