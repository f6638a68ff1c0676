#include "pipeline/headers.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include <bit>

namespace mlxq::sim {
namespace {

constexpr uint16_t vxlan_port = 4789;
constexpr uint16_t vxlan_gpe_port = 4790;
constexpr uint16_t geneve_port = 6081;
constexpr uint16_t mpls_port = 6635;
constexpr size_t udp_tunnel_header_size = 8;
constexpr size_t word_size = 4;

void parse_transport(Bytes frame, Layer& layer) {
    const size_t room = frame.size() - layer.l4;
    if (layer.protocol == IPPROTO_UDP && room >= 8) {
        layer.transport = Transport::udp;
        layer.payload = layer.l4 + 8;
    } else if (layer.protocol == IPPROTO_TCP && room >= 20) {
        const size_t size = (frame[layer.l4 + 12] >> 4) * 4;
        if (size >= 20 && size <= room) {
            layer.transport = Transport::tcp;
            layer.payload = layer.l4 + size;
        }
    }
}

void set_end(Bytes frame, Layer& layer, size_t end) {
    layer.length_ok = end >= layer.l4 && end <= frame.size();
    layer.end = layer.length_ok ? end : frame.size();
}

void parse_ipv4(Bytes frame, Layer& layer) {
    const Bytes ip = frame.subspan(layer.l3);
    if (ip.size() < 20 || ip[0] >> 4 != 4) {
        return;
    }
    const size_t size = (ip[0] & 0xf) * 4;
    if (size < 20 || size > ip.size()) {
        return;
    }
    const uint16_t fragment = load_be16(&ip[6]);
    layer.ip_version = 4;
    layer.protocol = ip[9];
    layer.l4 = layer.l3 + size;
    layer.has_options = size > 20;
    layer.is_fragment = (fragment & 0x3fff) != 0;
    set_end(frame, layer, layer.l3 + load_be16(&ip[2]));
    layer.is_later_fragment = (fragment & 0x1fff) != 0;
    if (!layer.is_later_fragment) {
        parse_transport(frame, layer);
    }
}

bool is_extension(uint8_t protocol) {
    return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
           protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_FRAGMENT;
}

void parse_ipv6(Bytes frame, Layer& layer) {
    const Bytes ip = frame.subspan(layer.l3);
    if (ip.size() < ipv6_header_size || ip[0] >> 4 != 6) {
        return;
    }
    layer.ip_version = 6;
    layer.protocol = ip[6];
    layer.l4 = layer.l3 + ipv6_header_size;
    bool starts_packet = true;
    while (starts_packet && is_extension(layer.protocol) && layer.l4 + 8 <= frame.size()) {
        const uint8_t* extension = &frame[layer.l4];
        const bool is_fragment = layer.protocol == IPPROTO_FRAGMENT;
        const size_t size = is_fragment ? 8 : (extension[1] + 1) * 8;
        if (layer.l4 + size > frame.size()) {
            break;
        }
        starts_packet = !is_fragment || (load_be16(extension + 2) & 0xfff8) == 0;
        layer.is_fragment |= is_fragment;
        layer.has_options = true;
        layer.protocol = extension[0];
        layer.l4 += size;
    }
    set_end(frame, layer, layer.l3 + ipv6_header_size + load_be16(&ip[4]));
    layer.is_later_fragment = !starts_packet;
    if (starts_packet) {
        parse_transport(frame, layer);
    }
}

void parse_network(Bytes frame, uint16_t ether_type, Layer& layer) {
    if (ether_type == ETH_P_IP) {
        parse_ipv4(frame, layer);
    } else if (ether_type == ETH_P_IPV6) {
        parse_ipv6(frame, layer);
    }
}

void parse_ethernet(Bytes frame, uint32_t start, Layer& layer) {
    layer.l2 = start;
    layer.l3 = start + ethernet_header_size;
    layer.ether_type = load_be16(&frame[layer.l3 - 2]);
    for (VlanTag& tag : layer.tags) {
        if (layer.l3 + vlan_tag_size > frame.size() ||
            (layer.ether_type != ETH_P_8021Q && layer.ether_type != ETH_P_8021AD)) {
            break;
        }
        tag = {layer.ether_type == ETH_P_8021Q ? Tag::customer : Tag::service,
               load_be16(&frame[layer.l3])};
        layer.ether_type = load_be16(&frame[layer.l3 + 2]);
        layer.l3 += vlan_tag_size;
    }
    parse_network(frame, layer.ether_type, layer);
}

// What a tunnel holds, as an EtherType, and where that starts.
struct Contents {
    Tunnel tunnel = Tunnel::none;
    uint16_t type = 0;
    uint32_t start = 0;
};

Contents contents_of_udp(Bytes frame, const Layer& outer) {
    const uint8_t* header = &frame[outer.payload];
    const uint32_t end = outer.payload + udp_tunnel_header_size;
    switch (load_be16(&frame[outer.l4 + 2])) {
    case vxlan_port:
        return {Tunnel::vxlan, ETH_P_TEB, end};
    case vxlan_gpe_port: {
        constexpr std::array<uint16_t, 4> types{ETH_P_TEB, ETH_P_IP, ETH_P_IPV6, ETH_P_TEB};
        return {Tunnel::vxlan_gpe, header[3] < types.size() ? types[header[3]] : uint16_t{0}, end};
    }
    case geneve_port:
        return {Tunnel::geneve, load_be16(header + 2), end + (header[0] & 0x3fU) * 4};
    case mpls_port:
        return {Tunnel::mpls_in_udp, ETH_P_MPLS_UC, outer.payload};
    default:
        return {};
    }
}

Contents contents_of(Bytes frame, const Layer& outer) {
    if (outer.ip_version == 0 || outer.is_fragment) {
        return {};
    }
    if (outer.transport == Transport::udp &&
        outer.payload + udp_tunnel_header_size <= frame.size()) {
        return contents_of_udp(frame, outer);
    }
    if (outer.protocol == IPPROTO_GRE && outer.l4 + word_size <= frame.size()) {
        // The checksum, the key and the sequence number each have a flag, and take a word.
        const uint32_t end = outer.l4 + 4 * (1 + std::popcount(frame[outer.l4] & 0xb0U));
        const uint16_t type = load_be16(&frame[outer.l4 + 2]);
        return {type == ETH_P_MPLS_UC ? Tunnel::mpls_in_gre : Tunnel::gre, type, end};
    }
    if (outer.protocol == IPPROTO_IPIP || outer.protocol == IPPROTO_IPV6) {
        const uint16_t type = outer.protocol == IPPROTO_IPIP ? ETH_P_IP : ETH_P_IPV6;
        return {Tunnel::ip, type, outer.l4};
    }
    return {};
}

// MPLS does not say what it holds. The first four bits do: an IP version, or else 0 for a control
// word that Ethernet follows.
void skip_labels(Bytes frame, Contents& contents) {
    for (bool is_last = false; !is_last && contents.start + word_size < frame.size();) {
        is_last = (frame[contents.start + 2] & 1) != 0;
        contents.start += word_size;
        const unsigned version = frame[contents.start] >> 4;
        if (is_last && version == 0) {
            contents.type = ETH_P_TEB;
            contents.start += word_size;
        } else if (is_last) {
            contents.type = version == 4 ? ETH_P_IP : ETH_P_IPV6;
        }
    }
}

void parse_tunnel(Bytes frame, Contents contents, Headers& headers) {
    headers.tunnel = contents.tunnel;
    if (contents.tunnel == Tunnel::mpls_in_udp || contents.tunnel == Tunnel::mpls_in_gre) {
        headers.mpls = contents.start;
        skip_labels(frame, contents);
    }
    if (contents.start + ethernet_header_size > frame.size()) {
        return;
    }
    if (contents.type == ETH_P_TEB) {
        parse_ethernet(frame, contents.start, headers.inner);
    } else {
        headers.inner.l2 = headers.inner.l3 = contents.start;
        parse_network(frame, contents.type, headers.inner);
    }
    headers.has_inner = contents.type == ETH_P_TEB || headers.inner.ip_version != 0;
}

bool take_as_given(Bytes frame, GivenLayer given, Layer& layer) {
    if (given.l3 == 0 || given.l3 >= frame.size()) {
        return false;
    }
    layer.l2 = layer.l3 = given.l3;
    parse_network(frame, given.is_ipv6 ? ETH_P_IPV6 : ETH_P_IP, layer);
    if (given.l4 == 0) {
        layer.transport = Transport::none;
        return layer.ip_version != 0;
    }
    return layer.l4 == given.l4 &&
           layer.transport == (given.is_udp ? Transport::udp : Transport::tcp);
}

}  // namespace

Headers parse_headers(Bytes frame, Tunnel last_known) {
    Headers headers;
    parse_ethernet(frame, 0, headers.outer);
    const Contents contents = contents_of(frame, headers.outer);
    if (contents.tunnel != Tunnel::none && contents.tunnel <= last_known &&
        contents.start <= frame.size()) {
        parse_tunnel(frame, contents, headers);
    }
    return headers;
}

std::optional<Headers> headers_as_given(Bytes frame, GivenLayer outer, GivenLayer inner) {
    Headers headers;
    headers.has_inner = inner.l3 != 0;
    if (outer.l3 == 0) {
        parse_ethernet(frame, 0, headers.outer);
    }
    const bool fits =
        (outer.l3 == 0 || take_as_given(frame, outer, headers.outer)) &&
        (!headers.has_inner || (inner.l3 >= headers.outer.l4 && inner.l3 >= headers.outer.payload &&
                                take_as_given(frame, inner, headers.inner)));
    return fits ? std::optional(headers) : std::nullopt;
}

}  // namespace mlxq::sim
