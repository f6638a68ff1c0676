#pragma once

#include "bytes.h"

namespace mlxq::sim {

constexpr size_t ethernet_header_size = 14;
constexpr size_t vlan_tag_size = 4;
constexpr size_t crc_size = 4;
constexpr size_t min_frame_size = 60;
constexpr size_t ipv6_header_size = 40;

enum class Transport : uint8_t { none, tcp, udp };
enum class Tag : uint8_t { none, customer, service };

// The headers of one Ethernet frame. Offsets count from the start of the outermost frame.
struct Layer {
    uint32_t l2 = 0;
    uint32_t l3 = 0;
    uint32_t l4 = 0;
    uint32_t payload = 0;     // Past the TCP or UDP header.
    uint32_t end = 0;         // Of the IP packet, or of the frame if the IP length is impossible.
    uint16_t ether_type = 0;  // The one after any VLAN tags.
    uint16_t tci = 0;
    Tag first_tag = Tag::none;
    uint8_t ip_version = 0;
    uint8_t protocol = 0;
    bool length_ok = false;
    bool has_options = false;
    bool is_fragment = false;
    Transport transport = Transport::none;  // None unless its header is there.

    // Whether the whole TCP or UDP packet is here, to be hashed by port or summed.
    bool whole_transport() const { return transport != Transport::none && !is_fragment; }
    uint32_t address_size() const { return ip_version == 4 ? 4 : 16; }
    // The offset of the source address. The destination address follows it.
    uint32_t addresses() const { return l3 + (ip_version == 4 ? 12 : 8); }
};

struct Headers {
    Layer outer;
    Layer inner;
    bool is_vxlan = false;
    uint32_t vni = 0;

    const Layer& innermost() const { return is_vxlan ? inner : outer; }
};

// The frame must hold at least an Ethernet header.
Headers parse_headers(Bytes frame, bool parse_vxlan);

}  // namespace mlxq::sim
