// Opens a ConnectX-4 or later, and finds what it can do.
#include "mlx5.h"

#include "burst/tx/mlx5_wqe.h"
#include "burst/tx/software_parser.h"
#include "mlx5_min_inline.h"

namespace mlxq {
namespace {

// libmlx5 reads this as it opens a device, and then maps the doorbell registers uncached.
constexpr const char* uncached_doorbells = "MLX5_SHUT_UP_BF";

// net/mlx5 leaves it off on these processors, which it slows (DPDK's commit 4c204fe5e5).
bool gains_from_relaxed_ordering() {
#ifdef RTE_ARCH_X86
    return __builtin_cpu_is("haswell") == 0 && __builtin_cpu_is("broadwell") == 0;
#else
    return true;
#endif
}

}  // namespace

Mlx5Backend::Mlx5Backend(const Location& location, const Devargs& devargs, Capabilities& caps)
    : Backend(location, devargs, caps),
      min_inline_(query_min_inline(context()).value_or(
          location.function.model()->needs_inlined_header() ? inlined_ethernet : 0)) {
    const char* setting = getenv(uncached_doorbells);
    asked_for_uncached_ = setting != nullptr && strcmp(setting, "0") != 0;
    mlx5dv_ctx_allocators allocators{allocate_ring, free_ring, static_cast<Device*>(this)};
    check(mlx5dv_set_context_attr(context(), MLX5DV_CTX_ATTR_BUF_ALLOCATORS, &allocators),
          "give the provider an allocator");
    check(mlx5dv_query_device(context(), &card_), "query the card");
    caps.parses_tunnels =
        (card_.tunnel_offloads_caps & MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN) != 0;
    const ibv_device_attr_ex card = query_capabilities(location.function, /*has_verbs_tso=*/true);
    caps.rss_types |= RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY | RTE_ETH_RSS_L4_SRC_ONLY |
                      RTE_ETH_RSS_L4_DST_ONLY | RTE_ETH_RSS_ESP;
    caps.hashes_inner = card_.tunnel_offloads_caps != 0 &&
                        (card.rss_caps.rx_hash_fields_mask & IBV_RX_HASH_INNER) != 0;
    if (caps.parses_tunnels) {
        offer_more_tunnels();
    }
    caps.reta_size = caps.max_rx_queues;
    caps.max_tx_segments = 40;
    caps.max_mtu = 9978;
    caps.flow_priorities = 4;
    caps.marks_packets = caps.counts_flows = caps.has_receive_modes = caps.counts_missed = true;
    caps.has_rule_for_unhashed = caps.masks_addresses = true;
    caps.pads_writes = (card.device_cap_flags_ex & IBV_DEVICE_PCI_WRITE_END_PADDING) != 0;
    caps.relaxed_ordering = gains_from_relaxed_ordering();
    if (caps.is_direct) {
        caps.strips_vlan = (card.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0;
        caps.inlines_headers = true;
        const mlx5dv_striding_rq_caps& strides = card_.striding_rq_caps;
        caps.log_stride_size = {strides.min_single_stride_log_num_of_bytes,
                                strides.max_single_stride_log_num_of_bytes};
        caps.log_stride_count = {strides.min_single_wqe_log_num_of_strides,
                                 strides.max_single_wqe_log_num_of_strides};
        // Each CQE costs a cache miss. Only this path can signal an idle queue's tail later.
        caps.default_tx_signal = 64;
        // As in net/mlx5. A warm loop is quicker when each full burst frees the one before it.
        caps.default_closing_signal = 32;
    } else {
        if (min_inline_ > inlined_ethernet) {
            throw Error(ENOTSUP,
                        "the card needs %u bytes of each frame inlined, and libmlx5 inlines only "
                        "%u; use path=direct",
                        min_inline_, inlined_ethernet);
        }
        // libmlx5 sizes the SQ as if every request were the longest, and the card limits the
        // SQ.
        caps.max_tx_descriptors = std::min(caps.max_rx_descriptors / 8, caps.max_tx_descriptors);
        caps.max_multi_seg_packets = caps.max_tx_descriptors / 2;
    }
}

// The card may know GRE and Geneve itself. Its software parser reaches into any other tunnel.
void Mlx5Backend::offer_more_tunnels() {
    constexpr uint32_t whole_parser =
        MLX5DV_SW_PARSING | MLX5DV_SW_PARSING_CSUM | MLX5DV_SW_PARSING_LSO;
    const uint32_t known = card_.tunnel_offloads_caps;
    const bool gre = (known & MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE) != 0;
    const bool geneve = (known & MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GENEVE) != 0;
    const bool any = (card_.sw_parsing_caps.sw_parsing_offloads & whole_parser) == whole_parser;
    caps_.tx_tunnels |= when(gre, tunnel_set(RTE_MBUF_F_TX_TUNNEL_GRE)) |
                        when(geneve, tunnel_set(RTE_MBUF_F_TX_TUNNEL_GENEVE));
    caps_.parser_tunnels = when(any, mlx5::ip_tunnels | mlx5::udp_tunnels) & ~caps_.tx_tunnels;
    caps_.tx_tunnels |= caps_.parser_tunnels;
    if (caps_.max_tso_payload != 0) {
        caps_.tx_offloads |= when(gre, RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO) |
                             when(geneve, RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO) |
                             when(any, tunnel_tso_offloads);
    }
}

// A write-combining doorbell, which only BlueFlame needs, would cost the direct path a second
// fence.
std::unique_ptr<Backend> make_mlx5_backend(const Location& location, const Devargs& devargs,
                                           Capabilities& caps) {
    std::unique_ptr<const char, int (*)(const char*)> our_setting(nullptr, unsetenv);
    if (devargs.path == Path::direct && getenv(uncached_doorbells) == nullptr) {
        setenv(uncached_doorbells, "1", 1);
        our_setting.reset(uncached_doorbells);
    }
    return std::make_unique<Mlx5Backend>(location, devargs, caps);
}

}  // namespace mlxq
