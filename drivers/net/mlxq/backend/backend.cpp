// What the families' back ends have in common, but for hash QPs and flow specs.
#include "backend.h"

#include <rte_string_fns.h>
#include <unistd.h>

namespace mlxq {
namespace {

// A ConnectX-3 VF stamps CQEs, but cannot read the clock.
bool has_clock(ibv_context* context, const ibv_device_attr_ex& card) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    return card.completion_timestamp_mask != 0 && ibv_query_rt_values_ex(context, &values) == 0 &&
           values.comp_mask != 0;
}

}  // namespace

std::unique_ptr<Backend> make_backend(const Location& location, const Devargs& devargs,
                                      Capabilities& caps) {
    constexpr std::array<MakeBackend*, family_names.size()> by_family{make_mlx4_backend,
                                                                      make_mlx5_backend};
    return by_family[static_cast<size_t>(location.function.model()->family)](location, devargs,
                                                                             caps);
}

ibv_device_attr_ex Backend::query_capabilities(const PciFunction& function, bool has_verbs_tso) {
    ibv_device_attr_ex card{};
    check(ibv_query_device_ex(context(), nullptr, &card), "query the card");
    rte_strlcpy(caps_.family, function.family().c_str(), sizeof caps_.family);
    rte_strlcpy(caps_.firmware, card.orig_attr.fw_ver, sizeof caps_.firmware);
    caps_.is_vf = function.model()->is_vf;
    caps_.steers = can_steer(*function.model(), card.orig_attr);

    // Verbs has no way to ask for a tunnel's checksums, and its polling gives no hash or checksum.
    const bool direct = caps_.is_direct = devargs_.path == Path::direct;
    const bool checksums = (card.orig_attr.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) != 0;
    const bool keeps_crc = (card.raw_packet_caps & IBV_RAW_PACKET_CAP_SCATTER_FCS) != 0;
    const bool tso = checksums && card.tso_caps.max_tso != 0 && (direct || has_verbs_tso) &&
                     ibv_is_qpt_supported(card.tso_caps.supported_qpts, IBV_QPT_RAW_PACKET) != 0;
    caps_.parses_tunnels = caps_.parses_tunnels && direct && checksums;
    caps_.tx_tunnels = when(caps_.parses_tunnels, tunnel_set(RTE_MBUF_F_TX_TUNNEL_VXLAN));
    caps_.max_tso_payload = tso ? card.tso_caps.max_tso : 0;
    caps_.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_VLAN_STRIP |
                        RTE_ETH_RX_OFFLOAD_VLAN_FILTER | when(direct, RTE_ETH_RX_OFFLOAD_RSS_HASH) |
                        when(direct && checksums, RTE_ETH_RX_OFFLOAD_CHECKSUM) |
                        when(keeps_crc, RTE_ETH_RX_OFFLOAD_KEEP_CRC) |
                        when(has_clock(context(), card), RTE_ETH_RX_OFFLOAD_TIMESTAMP);
    caps_.tx_offloads =
        RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_VLAN_INSERT |
        RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE | when(tso, RTE_ETH_TX_OFFLOAD_TCP_TSO) |
        when(checksums, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
                            RTE_ETH_TX_OFFLOAD_TCP_CKSUM) |
        when(caps_.parses_tunnels, RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM) |
        when(caps_.parses_tunnels && tso, RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO);
    const uint64_t fields = card.rss_caps.rx_hash_fields_mask;
    caps_.rss_types =
        RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP |
        when(fields == 0 || (fields & IBV_RX_HASH_SRC_PORT_UDP) != 0, RTE_ETH_RSS_UDP);

    const unsigned table_size = std::max(card.rss_caps.max_rwq_indirection_table_size, 1U);
    caps_.max_rx_queues = std::min(std::bit_floor(table_size), max_queues);
    caps_.max_rx_segments = std::min(std::bit_floor<unsigned>(card.orig_attr.max_sge), 32U);
    caps_.max_rx_descriptors = std::min(std::bit_floor<unsigned>(card.orig_attr.max_qp_wr), 32768U);
    caps_.max_tx_descriptors = std::min(caps_.max_rx_descriptors, direct ? 32768U : 4096U);
    caps_.max_multi_seg_packets = caps_.max_tx_descriptors;
    return card;
}

// The provider sizes the SQ in requests, each of which is one WQEBB here. Half of the SQ must hold
// the longest WQE.
Owned<ibv_qp> Backend::create_direct_qp(ibv_cq* cq, DirectTxRing& ring, bool inlines_frames) {
    constexpr unsigned fewest = 64;
    const bool has_long_wqes = inlines_frames || (ring.flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0;
    const unsigned wqebbs = std::clamp(ring.size() * (has_long_wqes ? 2 : 1), fewest,
                                       std::max(caps_.max_tx_descriptors, fewest));
    Owned<ibv_qp> qp = create_qp(cq, {.max_send_wr = wqebbs, .max_send_sge = 1});
    ring.qp_number = qp->qp_num;
    return qp;
}

void Backend::set_doorbell(DirectTxRing& ring, void* doorbell, off_t page) {
    send_doorbells[ring.port][ring.queue] = doorbell;
    ring.doorbell_page = page;
    ring.doorbell_offset = reinterpret_cast<uintptr_t>(doorbell) % sysconf(_SC_PAGESIZE);
}

void Backend::require_stride(unsigned found, unsigned expected) {
    if (found != expected) {
        throw Error(ENOTSUP, "a ring has a stride of %u bytes, not %u; use path=verbs", found,
                    expected);
    }
}

}  // namespace mlxq
