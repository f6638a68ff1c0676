// Eleven bits of a CQE index a table of packet types and ol_flags, which is made at compile time.
#pragma once

#include <array>

#include "burst/common/mbuf_fields.h"

namespace mlxq {

// What the card found. In a tunnel, all but the first two describe the inner packet.
struct Parsed {
    bool tunnel, outer_ipv4;
    bool ipv4, ipv6, fragment, tcp, udp;
    bool ip_good, l4_good;
};

// The cards do not tell a bad checksum from one that they did not check, so none is called bad.
constexpr TypeAndFlags type_and_flags_of(const Parsed& parsed) {
    const auto ip_type = [](bool ipv4) -> uint32_t {
        return ipv4 ? RTE_PTYPE_L3_IPV4_EXT_UNKNOWN : RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
    };
    TypeAndFlags result{0, RTE_PTYPE_L2_ETHER};
    if (parsed.tunnel) {
        result.packet_type |= ip_type(parsed.outer_ipv4) | RTE_PTYPE_TUNNEL_GRENAT;
    }
    if (!parsed.ipv4 && !parsed.ipv6) {
        return result;
    }
    const uint32_t l4 = parsed.fragment ? RTE_PTYPE_L4_FRAG
                        : parsed.tcp    ? RTE_PTYPE_L4_TCP
                        : parsed.udp    ? RTE_PTYPE_L4_UDP
                                        : RTE_PTYPE_L4_NONFRAG;
    if (parsed.tunnel) {
        static_assert(RTE_PTYPE_INNER_L4_NONFRAG == RTE_PTYPE_L4_NONFRAG << 16);
        result.packet_type |= l4 << 16 | (parsed.ipv4 ? RTE_PTYPE_INNER_L3_IPV4_EXT_UNKNOWN
                                                      : RTE_PTYPE_INNER_L3_IPV6_EXT_UNKNOWN);
    } else {
        result.packet_type |= l4 | ip_type(parsed.ipv4);
    }
    if (parsed.ip_good) {
        result.ol_flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD;
    }
    if (parsed.l4_good && (l4 == RTE_PTYPE_L4_TCP || l4 == RTE_PTYPE_L4_UDP)) {
        result.ol_flags |= RTE_MBUF_F_RX_L4_CKSUM_GOOD;
    }
    return result;
}

template <typename Parse>
constexpr auto type_table(Parse parse) {
    std::array<TypeAndFlags, 1 << 11> table{};
    for (uint32_t bits = 0; bits < table.size(); ++bits) {
        table[bits] = type_and_flags_of(parse(bits));
    }
    return table;
}

// Every type in those tables, with those of tunnels first.
constexpr size_t tunnel_types = 7;
inline constexpr std::array<uint32_t, 15> reported_packet_types{
    RTE_PTYPE_TUNNEL_GRENAT,
    RTE_PTYPE_INNER_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_INNER_L3_IPV6_EXT_UNKNOWN,
    RTE_PTYPE_INNER_L4_TCP,
    RTE_PTYPE_INNER_L4_UDP,
    RTE_PTYPE_INNER_L4_FRAG,
    RTE_PTYPE_INNER_L4_NONFRAG,
    RTE_PTYPE_L2_ETHER,
    RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
    RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
    RTE_PTYPE_L4_TCP,
    RTE_PTYPE_L4_UDP,
    RTE_PTYPE_L4_FRAG,
    RTE_PTYPE_L4_NONFRAG,
    RTE_PTYPE_UNKNOWN,
};

}  // namespace mlxq
