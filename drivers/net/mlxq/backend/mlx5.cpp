// The back end for ConnectX-4 and later, through libmlx5.
#include <unistd.h>

#include <utility>

#include "backend.h"
#include "burst/rx/mlx5_metadata.h"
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

// The shortest length, of `base` plus whole steps, that is not less than `wanted`.
constexpr unsigned round_up(unsigned wanted, unsigned base, unsigned step) {
    return base + RTE_ALIGN_CEIL(std::max(wanted, base) - base, step);
}

constexpr unsigned ranks = 3;
constexpr unsigned last_priority = 15;

// The types of packet, among those that `headers` match, that `rss_types` hash in different ways.
// The last is for all the rest.
std::vector<std::pair<Network, Transport>> packet_types(const Headers& headers,
                                                        uint64_t rss_types) {
    std::vector<std::pair<Network, Transport>> types;
    for (const Network network : networks) {
        if (headers.transport != Transport::any || !headers.admits(network)) {
            continue;
        }
        const uint64_t addresses = hash_fields_of(network, Transport::any, rss_types);
        for (const Transport transport : {Transport::tcp, Transport::udp, Transport::esp}) {
            if (headers.admits(transport) &&
                hash_fields_of(network, transport, rss_types) != addresses) {
                types.emplace_back(network, transport);
            }
        }
        if (headers.network == Network::any && addresses != 0) {
            types.emplace_back(network, Transport::any);
        }
    }
    types.emplace_back(headers.network, headers.transport);
    return types;
}

class Mlx5Backend final : public Backend {
public:
    Mlx5Backend(const Location& location, const Devargs& devargs, Capabilities& caps)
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
        const ibv_device_attr_ex card =
            query_capabilities(location.function, /*has_verbs_tso=*/true);
        caps.rss_types |= RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY |
                          RTE_ETH_RSS_L4_SRC_ONLY | RTE_ETH_RSS_L4_DST_ONLY | RTE_ETH_RSS_ESP;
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
            caps.default_tx_signal = 32;  // Only this path can signal an idle queue's tail later.
        } else {
            if (min_inline_ > inlined_ethernet) {
                throw Error(
                    ENOTSUP,
                    "the card needs %u bytes of each frame inlined, and libmlx5 inlines only "
                    "%u; use path=direct",
                    min_inline_, inlined_ethernet);
            }
            // libmlx5 sizes the SQ as if every request were the longest, and the card limits the
            // SQ.
            caps.max_tx_descriptors =
                std::min(caps.max_rx_descriptors / 8, caps.max_tx_descriptors);
            caps.max_multi_seg_packets = caps.max_tx_descriptors / 2;
        }
    }

    // Queues

    Owned<ibv_cq> create_rx_cq(CqRequest request) override {
        if (!caps_.is_direct) {
            request.fields |= IBV_WC_EX_WITH_FLOW_TAG;
        }
        // The packets of a compressed session would share one timestamp, which is such a field.
        if (request.fields != 0 || !compresses()) {
            return create_cq(request);
        }
        ibv_cq_init_attr_ex attributes = request.attributes();
        mlx5dv_cq_init_attr compression{
            .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
            .cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH,
        };
        return own(ibv_cq_ex_to_cq(mlx5dv_create_cq(context(), &attributes, &compression)),
                   "create a completion queue");
    }

    TsoAtRingEnd find_ring_end(ibv_qp* qp) const override {
        mlx5dv_qp found{};
        mlx5dv_obj object{.qp = {qp, &found}};
        check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "find a send queue's ring");
        return {found.dbrec + MLX5_SND_DBR, found.sq.wqe_cnt};
    }

    RingFormat ring_format() const override { return RingFormat::mlx5; }

    MappedCq map_cq(ibv_cq* cq) const override {
        mlx5dv_cq found{};
        mlx5dv_obj object{.cq = {cq, &found}};
        check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), find_ring);
        return {{static_cast<uint8_t*>(found.buf), found.dbrec, found.cqe_cnt - 1,
                 rte_log2_u32(found.cqe_cnt)},
                found.cqe_size,
                found.dbrec + 1,
                static_cast<uint8_t*>(found.cq_uar) + MLX5_CQ_DOORBELL,
                found.cqn,
                0};
    }

    // The doorbell is | command and consumer index | CQ number |, as in libmlx5's mlx5_arm_cq.
    void arm_cq(const MappedCq& cq, uint32_t index) const override {
        const uint32_t command = (cq.arm_sequence & 3) << 28 | MLX5_CQ_DB_REQ_NOT | index;
        write_doorbell_record(cq.arm_record, command);
        write_doorbell(cq.doorbell, rte_cpu_to_be_64(uint64_t{command} << 32 | cq.number), true);
    }

    void map_rq(ibv_wq* wq, DirectRxRing& ring) const override {
        map_wqes(wq, ring, ds_size << ring.log_segments);
    }

    Owned<ibv_wq> create_striding_rq(ibv_cq* cq, StridingRxRing& ring, uint32_t flags) override {
        ibv_wq_init_attr attributes = wq_attributes(cq, ring.wqe_count, 1, flags);
        mlx5dv_wq_init_attr strides{
            .comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
            .striding_rq_attrs = {.single_stride_log_num_of_bytes = ring.log_stride_size,
                                  .single_wqe_log_num_of_strides = rte_log2_u32(ring.stride_count)},
        };
        Owned<ibv_wq> wq = own(mlx5dv_create_wq(context(), &attributes, &strides),
                               "create a striding receive queue (try mprq_en=0)");
        map_wqes(wq.get(), ring, StridingRxRing::wqe_size);
        return wq;
    }

    std::shared_ptr<TxRing> make_tx_ring(int socket) const override {
        return make_in_eal<Mlx5TxRing>(socket);
    }

    Owned<ibv_qp> create_sq(ibv_cq* cq, DirectTxRing& base, unsigned queue_count,
                            SendStyle& style) override {
        auto& ring = static_cast<Mlx5TxRing&>(base);
        style = plan_inlining(ring, queue_count);
        Owned<ibv_qp> qp = create_direct_qp(cq, ring, ring.inline_send > min_send_length);
        mlx5dv_qp found{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
        mlx5dv_obj object{.qp = {qp.get(), &found}};
        check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), find_ring);
        require_stride(found.sq.stride, wqebb_size);
        ring.wqebbs = static_cast<uint8_t*>(found.sq.buf);
        ring.wqebb_mask = found.sq.wqe_cnt - 1;
        ring.usable_wqebbs = found.sq.wqe_cnt;
        ring.doorbell_record = found.dbrec + MLX5_SND_DBR;
        ring.flush_doorbell = !is_uncached(found.uar_mmap_offset);
        set_doorbell(ring, found.bf.reg, found.uar_mmap_offset);
        return qp;
    }

    // RSS and rules

    void attach_rqs(const std::vector<ibv_wq*>& rqs, bool describes_inner) override {
        Backend::attach_rqs(rqs, describes_inner);
        describes_inner_ = describes_inner;
    }

    // The kernel puts rules for multicast addresses in a table of their own, after the others.
    // Verbs specs have a way round that, and matchers have none.
    RuleOrder order_of(const Match& match) const override {
        if (match.is_multicast_only()) {
            return matcher_only_field(match) != nullptr ? RuleOrder::last : RuleOrder::by_priority;
        }
        const bool tests_group_bit = (match.outer.destination.mask[0] & RTE_ETHER_GROUP_ADDR) != 0;
        return tests_group_bit ? RuleOrder::apart : RuleOrder::by_priority;
    }

    const char* which_rules_go_last() const override {
        return "the card tries last a rule for a multicast MAC with a field that needs a matcher, "
               "such as has_vlan or the TTL; such rules need the lowest priority in use";
    }

    // A hash QP can hash only one packet type. So one rule becomes up to nine hardware rules: IPv4
    // and IPv6, each with TCP, UDP, ESP or none of them, and the rest. The more specific come
    // first, for which each of rte_flow's priorities takes three of the card's. A drop rule needs a
    // QP too.
    std::vector<Rule> expand(Rule rule) override {
        const RssConfig* given = rule.find<RssConfig>();
        const RssConfig rss = given != nullptr ? *given : RssConfig();
        rule.remove<RssConfig>();
        // As with net/mlx5, the CQEs of a rule for a tunnel describe the inner packet.
        const bool is_tunnel = std::exchange(rule.match.is_tunnel, false);
        const bool tunnels =
            rss.is_inner || (caps_.parses_tunnels && (describes_inner_ || is_tunnel));
        Headers Match::*const hashed = rss.is_inner ? &Match::inner : &Match::outer;
        std::vector<Rule> rules;
        for (const auto& [network, transport] : packet_types(rule.match.*hashed, rss.types)) {
            const unsigned rank = transport != Transport::any ? 0 : network != Network::any ? 1 : 2;
            const uint64_t fields = hash_fields_of(network, transport, rss.types);
            Rule& added = rules.emplace_back(rule);
            added.priority = std::min(rule.priority * ranks + rank, last_priority);
            (added.match.*hashed).network = network;
            (added.match.*hashed).set_transport(transport);
            added.actions.emplace_back(hash_qp(
                rss, fields | when(rss.is_inner && fields != 0, IBV_RX_HASH_INNER), tunnels));
        }
        return rules;
    }

    // The filters' rules stay in the multicast table, where other programs' rules for the same
    // group get a copy of each frame too.
    HardwareRule install(const Rule& rule) const override {
        if (matcher_only_field(rule.match) != nullptr) {
            return create_matcher_flow(context(), rule);
        }
        const VerbsFlowOptions options{
            .has_extended_ipv4 = true,
            .keeps_priority = rule.priority / ranks != caps_.flow_priorities};
        const auto create = [&] {
            return own(create_verbs_flow(rule, port_, options), describe_adding(rule.match));
        };
        const SharedCounter* count = rule.find<SharedCounter>();
        return count != nullptr ? (*count)->install(context(), create) : create();
    }

private:
    static void map_wqes(ibv_wq* wq, DirectRxRing& ring, unsigned wqe_size) {
        mlx5dv_rwq found{};
        mlx5dv_obj object{.rwq = {wq, &found}};
        check(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), find_ring);
        require_stride(found.stride, wqe_size);
        ring.segments = static_cast<uint8_t*>(found.buf);
        ring.doorbell_record = found.dbrec + MLX5_RCV_DBR;
        ring.type_mask = mlx5::type_mask((ring.offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0);
    }

    // The card may know GRE and Geneve itself. Its software parser reaches into any other tunnel.
    void offer_more_tunnels() {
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

    bool compresses() const {
        const char* cqe_size = getenv("MLX5_CQE_SIZE");  // libmlx5 goes by this.
        const bool has_long_cqes = cqe_size != nullptr && atoi(cqe_size) == 128;
        return devargs_.rxq_cqe_comp_en != 0 && card_.cqe_comp_caps.max_num != 0 &&
               (card_.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_HASH) != 0 &&
               (!has_long_cqes || (card_.flags & MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP) != 0);
    }

    // This follows net/mlx5's rules. Each length is rounded up to what fills the same WQEBBs.
    SendStyle plan_inlining(Mlx5TxRing& ring, unsigned queue_count) const {
        constexpr unsigned longest = mlx5::max_inline - 2 * ds_size;
        constexpr uint64_t empw =
            MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED | MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW;
        const unsigned least = std::max(min_inline_, devargs_.txq_inline_min);
        const bool inlines_header = least != 0;
        const bool inlines_frames =
            devargs_.txq_inline_max != 0 && queue_count >= devargs_.txqs_min_inline;
        const auto up_to = [&](unsigned wanted, unsigned base) {
            return inlines_frames && wanted != 0
                       ? std::min(round_up(wanted, base, wqebb_size), longest)
                       : 0;
        };
        ring.inline_min = inlines_header ? round_up(least, min_send_length, ds_size) : 0;
        ring.inline_send = std::max<unsigned>(
            up_to(devargs_.txq_inline_max, min_send_length + ds_size), ring.inline_min);
        ring.inline_multi = up_to(devargs_.txq_inline_mpw, ds_size - sizeof(uint32_t) + wqebb_size);
        if ((card_.flags & empw) != empw || devargs_.txq_mpw_en == 0 || inlines_header) {
            return SendStyle::single;
        }
        return inlines_frames ? SendStyle::multi_packet_inlined : SendStyle::multi_packet;
    }

    // Bits 8 to 15 of a UAR's page offset are mlx5_ib's mmap command. They say how the page is
    // mapped, unless the kernel allocated it on request.
    bool is_uncached(off_t uar_offset) const {
        constexpr off_t map_uncached = 3;
        constexpr off_t first_allocated = 9;
        const off_t command = uar_offset / sysconf(_SC_PAGESIZE) >> 8 & 0xff;
        return command == map_uncached || (command >= first_allocated && asked_for_uncached_);
    }

    Owned<ibv_qp> create_hash_qp(ibv_qp_init_attr_ex& attributes, bool parses_tunnels) override {
        mlx5dv_qp_init_attr options{};
        if (parses_tunnels) {
            options.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
            options.create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS;
        }
        return own(mlx5dv_create_qp(context(), &attributes, &options), "create an RSS queue pair");
    }

    mlx5dv_context card_{.comp_mask =
                             MLX5DV_CONTEXT_MASK_CQE_COMPRESION | MLX5DV_CONTEXT_MASK_STRIDING_RQ |
                             MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS | MLX5DV_CONTEXT_MASK_SWP};
    unsigned min_inline_;
    bool asked_for_uncached_ = false;
    bool describes_inner_ = false;
};

}  // namespace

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
