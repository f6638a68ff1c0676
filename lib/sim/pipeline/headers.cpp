#include "pipeline/headers.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

namespace mlxq::sim {
namespace {

constexpr uint16_t vxlan_port = 4789;
constexpr size_t vxlan_header_size = 8;
constexpr unsigned max_vlan_tags = 2;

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
    if ((fragment & 0x1fff) == 0) {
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
    if (starts_packet) {
        parse_transport(frame, layer);
    }
}

void parse_layer(Bytes frame, uint32_t start, Layer& layer) {
    layer.l2 = start;
    layer.l3 = start + ethernet_header_size;
    layer.ether_type = load_be16(&frame[layer.l3 - 2]);
    for (unsigned tags = 0; tags < max_vlan_tags && layer.l3 + vlan_tag_size <= frame.size() &&
                            (layer.ether_type == ETH_P_8021Q || layer.ether_type == ETH_P_8021AD);
         ++tags) {
        if (tags == 0) {
            layer.first_tag = layer.ether_type == ETH_P_8021Q ? Tag::customer : Tag::service;
            layer.tci = load_be16(&frame[layer.l3]);
        }
        layer.ether_type = load_be16(&frame[layer.l3 + 2]);
        layer.l3 += vlan_tag_size;
    }
    if (layer.ether_type == ETH_P_IP) {
        parse_ipv4(frame, layer);
    } else if (layer.ether_type == ETH_P_IPV6) {
        parse_ipv6(frame, layer);
    }
}

bool carries_vxlan(Bytes frame, const Layer& layer) {
    return layer.transport == Transport::udp && !layer.is_fragment &&
           load_be16(&frame[layer.l4 + 2]) == vxlan_port &&
           layer.payload + vxlan_header_size + ethernet_header_size <= frame.size();
}

}  // namespace

Headers parse_headers(Bytes frame, bool parse_vxlan) {
    Headers headers;
    parse_layer(frame, 0, headers.outer);
    if (parse_vxlan && carries_vxlan(frame, headers.outer)) {
        headers.is_vxlan = true;
        headers.vni = load_be32(&frame[headers.outer.payload + 4]) >> 8;
        parse_layer(frame, headers.outer.payload + vxlan_header_size, headers.inner);
    }
    return headers;
}

}  // namespace mlxq::sim
