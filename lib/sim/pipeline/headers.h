#pragma once

#include <optional>

#include "bytes.h"

namespace mlxq::sim {

constexpr size_t ethernet_header_size = 14;
constexpr size_t vlan_tag_size = 4;
constexpr size_t crc_size = 4;
constexpr size_t min_frame_size = 60;
constexpr size_t ipv6_header_size = 40;

enum class Transport : uint8_t { none, tcp, udp };
enum class Tag : uint8_t { none, customer, service };
enum class Tunnel : uint8_t { none, vxlan, gre, geneve, vxlan_gpe, ip, mpls_in_udp, mpls_in_gre };

// How far into the list of tunnels a parser goes. A ConnectX-3 Pro knows VXLAN. A later card finds
// GRE and Geneve too when it sends, and every kind when it receives.
constexpr Tunnel last_tunnel_on_send = Tunnel::geneve;
constexpr Tunnel last_tunnel_on_receive = Tunnel::mpls_in_gre;

struct VlanTag {
    Tag kind = Tag::none;
    uint16_t tci = 0;
};

// The headers of one Ethernet frame, or of a tunnel's bare IP packet, whose `l2` is its `l3`.
// Offsets count from the start of the outermost frame.
struct Layer {
    uint32_t l2 = 0;
    uint32_t l3 = 0;
    uint32_t l4 = 0;
    uint32_t payload = 0;     // Past the TCP or UDP header.
    uint32_t end = 0;         // Of the IP packet, or of the frame if the IP length is impossible.
    uint16_t ether_type = 0;  // The one after any VLAN tags.
    std::array<VlanTag, 2> tags;
    uint8_t ip_version = 0;
    uint8_t protocol = 0;
    bool length_ok = false;
    bool has_options = false;
    bool is_fragment = false;
    bool is_later_fragment = false;
    Transport transport = Transport::none;  // None unless its header is there.

    // Whether the whole TCP or UDP packet is here, to be hashed by port or summed.
    bool whole_transport() const { return transport != Transport::none && !is_fragment; }
    // Whether `size` bytes of that protocol's header follow the IP header.
    bool carries(uint8_t wanted, size_t size) const {
        return ip_version != 0 && protocol == wanted && !is_later_fragment && l4 + size <= end;
    }
    uint32_t address_size() const { return ip_version == 4 ? 4 : 16; }
    // The offset of the source address. The destination address follows it.
    uint32_t addresses() const { return l3 + (ip_version == 4 ? 12 : 8); }
};

struct Headers {
    Layer outer;
    Layer inner;
    Tunnel tunnel = Tunnel::none;
    uint32_t mpls = 0;       // The offset of a tunnel's first label.
    bool has_inner = false;  // The tunnel holds Ethernet or IP.

    const Layer& innermost() const { return has_inner ? inner : outer; }
};

// The frame must hold at least an Ethernet header.
Headers parse_headers(Bytes frame, Tunnel last_known);

// Where a WQE tells the card's software parser that one layer's headers are. 0 stands for none.
struct GivenLayer {
    uint32_t l3 = 0;
    uint32_t l4 = 0;
    bool is_ipv6 = false;
    bool is_udp = false;
};

// Nothing if the frame does not have such headers there. The card finds the outer ones itself if
// they are not given.
std::optional<Headers> headers_as_given(Bytes frame, GivenLayer outer, GivenLayer inner);

}  // namespace mlxq::sim
