#include "match.h"

#include <netinet/in.h>

namespace mlxq {
namespace {

constexpr uint8_t group_bit = RTE_ETHER_GROUP_ADDR;
constexpr Mac all_bits{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

// Byte by byte, so that padding is zero and equal matches compare equal.
template <typename Spec, typename Filter>
void append(Specs& specs, uint32_t kind, const Masked<Filter>& filter, size_t used) {
    Spec spec;
    std::memset(&spec, 0, sizeof spec);
    for (size_t index = 0; index < used; ++index) {
        const uint8_t mask = reinterpret_cast<const uint8_t*>(&filter.mask)[index];
        reinterpret_cast<uint8_t*>(&spec.mask)[index] = mask;
        reinterpret_cast<uint8_t*>(&spec.val)[index] =
            reinterpret_cast<const uint8_t*>(&filter.value)[index] & mask;
    }
    specs.append(spec, kind);
}

void append_headers(Specs& specs, const Headers& headers, Family family, uint32_t depth) {
    append<ibv_flow_spec_eth>(specs, IBV_FLOW_SPEC_ETH | depth, headers.ethernet,
                              sizeof(ibv_flow_eth_filter));
    if (headers.network == Network::ipv4 && family == Family::mlx4) {
        append<ibv_flow_spec_ipv4>(specs, IBV_FLOW_SPEC_IPV4, headers.ipv4,
                                   sizeof(ibv_flow_ipv4_filter));
    } else if (headers.network == Network::ipv4) {
        append<ibv_flow_spec_ipv4_ext>(specs, IBV_FLOW_SPEC_IPV4_EXT | depth, headers.ipv4,
                                       sizeof(ibv_flow_ipv4_ext_filter));
    } else if (headers.network == Network::ipv6) {
        append<ibv_flow_spec_ipv6>(specs, IBV_FLOW_SPEC_IPV6 | depth, headers.ipv6,
                                   offsetof(ibv_flow_ipv6_filter, hop_limit));
    }
    if (headers.transport != Transport::any) {
        append<ibv_flow_spec_tcp_udp>(
            specs,
            (headers.transport == Transport::tcp ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP) | depth,
            headers.ports, sizeof(ibv_flow_tcp_udp_filter));
    }
}

}  // namespace

bool Headers::admits(Network wanted) const {
    const uint16_t type = wanted == Network::ipv4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6;
    return (network == Network::any || network == wanted) &&
           (ethernet.mask.ether_type == 0 || ethernet.value.ether_type == rte_cpu_to_be_16(type));
}

bool Headers::admits(Transport wanted) const {
    const uint8_t protocol = wanted == Transport::tcp ? IPPROTO_TCP : IPPROTO_UDP;
    return (transport == Transport::any || transport == wanted) &&
           (ipv4.mask.proto == 0 || ipv4.value.proto == protocol) &&
           (ipv6.mask.next_hdr == 0 || ipv6.value.next_hdr == protocol);
}

Match Match::destination(const Mac& address) {
    Match match;
    store(match.outer.ethernet.value.dst_mac, address);
    store(match.outer.ethernet.mask.dst_mac, all_bits);
    return match;
}

Match Match::multicast() {
    Match match;
    match.outer.ethernet.value.dst_mac[0] = match.outer.ethernet.mask.dst_mac[0] = group_bit;
    return match;
}

Mac Match::destination_mask() const {
    return load<Mac>(outer.ethernet.mask.dst_mac);
}

bool Match::is_multicast_only() const {
    return (outer.ethernet.mask.dst_mac[0] & outer.ethernet.value.dst_mac[0] & group_bit) != 0;
}

bool Match::is_unicast_only() const {
    return (outer.ethernet.mask.dst_mac[0] & group_bit) != 0 && !is_multicast_only();
}

Specs specs_of(const Match& match, Family family, unsigned priority) {
    // A ConnectX-3 has special rules for all traffic and for all multicast.
    if (family == Family::mlx4 && match.destination_mask() != all_bits) {
        return {match.is_multicast_only() ? IBV_FLOW_ATTR_MC_DEFAULT : IBV_FLOW_ATTR_ALL_DEFAULT};
    }
    Specs specs{.priority = static_cast<uint16_t>(priority)};
    append_headers(specs, match.outer, family, 0);
    if (match.has_vxlan) {
        append<ibv_flow_spec_tunnel>(specs, IBV_FLOW_SPEC_VXLAN_TUNNEL, match.vxlan,
                                     sizeof(ibv_flow_tunnel_filter));
    }
    if (match.has_inner) {
        append_headers(specs, match.inner, family, IBV_FLOW_SPEC_INNER);
    }
    return specs;
}

}  // namespace mlxq
