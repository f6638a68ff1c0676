#include "capabilities.h"

#include <infiniband/mlx5dv.h>
#include <rte_string_fns.h>

#include <bit>

#include "error.h"
#include "host/problems.h"

namespace mlxq {
namespace {

constexpr uint64_t when(bool condition, uint64_t bits) {
    return condition ? bits : 0;
}

void query_mlx5(ibv_context* context, Capabilities& can) {
    mlx5dv_context card{};
    card.comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION | MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS;
    check(mlx5dv_query_device(context, &card), "query the card");
    constexpr uint64_t multi_packet =
        MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED | MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW;
    can.sends_multi_packet = (card.flags & multi_packet) == multi_packet;
    can.compresses = card.cqe_comp_caps.max_num != 0 &&
                     (card.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_HASH) != 0;
    can.compresses_long_entries = (card.flags & MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP) != 0;
    can.parses_tunnels =
        (card.tunnel_offloads_caps & MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN) != 0;
}

// A ConnectX-3 VF stamps completions, but cannot read the clock.
bool has_clock(ibv_context* context, const ibv_device_attr_ex& card) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    return card.completion_timestamp_mask != 0 && ibv_query_rt_values_ex(context, &values) == 0 &&
           values.comp_mask != 0;
}

void set_offloads(ibv_context* context, const ibv_device_attr_ex& card, Capabilities& can) {
    const bool direct = can.is_direct();
    const bool checksums = (card.orig_attr.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) != 0;
    const bool keeps_crc = (card.raw_packet_caps & IBV_RAW_PACKET_CAP_SCATTER_FCS) != 0;
    // libmlx4 has no TSO request, and verbs has no way to ask for a tunnel's checksums.
    const bool tso = checksums && card.tso_caps.max_tso != 0 && (direct || !can.is_mlx4()) &&
                     ibv_is_qpt_supported(card.tso_caps.supported_qpts, IBV_QPT_RAW_PACKET) != 0;
    can.parses_tunnels = can.parses_tunnels && direct && checksums;
    can.max_tso_payload = tso ? card.tso_caps.max_tso : 0;

    can.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_VLAN_STRIP |
                      RTE_ETH_RX_OFFLOAD_VLAN_FILTER | when(direct, RTE_ETH_RX_OFFLOAD_RSS_HASH) |
                      when(direct && checksums, RTE_ETH_RX_OFFLOAD_CHECKSUM) |
                      when(keeps_crc, RTE_ETH_RX_OFFLOAD_KEEP_CRC) |
                      when(has_clock(context, card), RTE_ETH_RX_OFFLOAD_TIMESTAMP);
    can.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_VLAN_INSERT |
                      RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE | when(tso, RTE_ETH_TX_OFFLOAD_TCP_TSO) |
                      when(checksums, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
                                          RTE_ETH_TX_OFFLOAD_TCP_CKSUM) |
                      when(can.parses_tunnels, RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM) |
                      when(can.parses_tunnels && tso, RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO);

    const uint64_t fields = card.rss_caps.rx_hash_fields_mask;
    can.rss_types = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP |
                    when(fields == 0 || (fields & IBV_RX_HASH_SRC_PORT_UDP) != 0, RTE_ETH_RSS_UDP) |
                    when(!can.is_mlx4(), RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY |
                                             RTE_ETH_RSS_L4_SRC_ONLY | RTE_ETH_RSS_L4_DST_ONLY);
}

void set_limits(const ibv_device_attr_ex& card, Capabilities& can) {
    const unsigned table_size = std::max(card.rss_caps.max_rwq_indirection_table_size, 1U);
    const unsigned descriptors = std::bit_floor<unsigned>(card.orig_attr.max_qp_wr);
    can.max_rx_queues = std::min(std::bit_floor(table_size), max_queues);
    can.max_tx_queues = max_queues;
    can.reta_size = can.is_mlx4() ? 0 : can.max_rx_queues;
    can.max_rx_descriptors = std::min(descriptors, 32768U);
    can.max_rx_segments = std::min(std::bit_floor<unsigned>(card.orig_attr.max_sge), 32U);
    can.max_mtu = can.is_mlx4() ? 9600 : 9978;

    // Each leaves room in the longest descriptor for the longest TSO header. A verbs request on
    // mlx5 takes several WQEBBs, of a ring that the card limits by WQEBBs.
    can.max_tx_segments = !can.is_mlx4() ? 40 : can.is_direct() ? 18 : 14;
    can.max_tx_descriptors = can.is_direct()
                                 ? std::min(descriptors, 32768U)
                                 : std::min(descriptors / (can.is_mlx4() ? 1 : 8), 4096U);
}

}  // namespace

Capabilities query_capabilities(ibv_context* context, const Model& model, Path path) {
    ibv_device_attr_ex card{};
    check(ibv_query_device_ex(context, nullptr, &card), "query the card");
    Capabilities can{
        .family = model.family,
        .path = path,
        .is_vf = model.is_vf,
        .needs_inlined_header = model.needs_inlined_header(),
        .steers = can_steer(model, card.orig_attr),
        .parses_tunnels = model.is_connectx3_pro(),
    };
    if (!can.is_mlx4()) {
        query_mlx5(context, can);
        can.pads_writes = (card.device_cap_flags_ex & IBV_DEVICE_PCI_WRITE_END_PADDING) != 0;
        can.card_strips_vlan =
            can.is_direct() && (card.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0;
    }
    set_offloads(context, card, can);
    set_limits(card, can);
    rte_strlcpy(can.firmware, card.orig_attr.fw_ver, sizeof can.firmware);
    return can;
}

}  // namespace mlxq
