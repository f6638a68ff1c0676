// Offloads inside a tunnel that an mlx5 card does not know. The WQE then tells the card's software
// parser (SWP) where the headers are, in the first bytes of struct mlx5_wqe_eth_seg of the kernel's
// include/linux/mlx5/qp.h:
//
//   0  outer L4    1  outer L3    2  inner L4    3  inner L3    offsets in 2-byte words, or 0
//   5  swp_flags   bits 0 and 1: the inner headers are IPv6, UDP; bits 4 and 5: the outer ones are
#pragma once

#include <optional>

#include "direct_ring.h"
#include "frame.h"

namespace mlxq::mlx5 {

constexpr uint16_t ip_tunnels =
    tunnel_set(RTE_MBUF_F_TX_TUNNEL_GRE, RTE_MBUF_F_TX_TUNNEL_IPIP, RTE_MBUF_F_TX_TUNNEL_IP);
constexpr uint16_t udp_tunnels = tunnel_set(
    RTE_MBUF_F_TX_TUNNEL_VXLAN, RTE_MBUF_F_TX_TUNNEL_GENEVE, RTE_MBUF_F_TX_TUNNEL_MPLSINUDP,
    RTE_MBUF_F_TX_TUNNEL_VXLAN_GPE, RTE_MBUF_F_TX_TUNNEL_GTP, RTE_MBUF_F_TX_TUNNEL_UDP);

// Those bytes for a packet, or nothing if its header lengths cannot be put so.
std::optional<uint64_t> parser_hints(const rte_mbuf& packet, const Request& request);

// GTP's header has a length, which the card does not know of. So a TSO packet's whole segments get
// one WQE, and a shorter last one gets another, each with that length in its copy of the headers.
Posted post_gtp_tso(Mlx5TxRing& ring, const rte_mbuf& packet, const Request& request);

}  // namespace mlxq::mlx5
