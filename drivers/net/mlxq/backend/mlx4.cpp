// The back end for ConnectX-3, through libmlx4.
#include <cinttypes>

#include "burst/rx/mlx4_metadata.h"
#include "mlx4_spacers.h"

namespace mlxq {
namespace {

class Mlx4Backend final : public Backend {
public:
    Mlx4Backend(const Location& location, const Devargs& devargs, Capabilities& caps)
        : Backend(location, devargs, caps),
          has_sriov_(location.function.model()->is_vf || location.function.has_vfs()) {
        mlx4dv_ctx_allocators allocators{allocate_ring, free_ring, static_cast<Device*>(this)};
        check(mlx4dv_set_context_attr(context(), MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, &allocators),
              "give the provider an allocator");
        caps.parses_tunnels = location.function.model()->is_connectx3_pro();
        const ibv_device_attr_ex card =
            query_capabilities(location.function, /*has_verbs_tso=*/false);
        inner_field_ = card.rss_caps.rx_hash_fields_mask & IBV_RX_HASH_INNER;
        caps.max_tx_segments = caps.is_direct ? 18 : 14;
        caps.default_tx_signal = caps.is_direct ? 64 : 0;  // The first is net/mlx4's.
        caps.max_mtu = 9600;
        caps.flow_priorities = 4095;
        caps.has_receive_modes = !caps.is_vf;
        caps.modes_yield_to_kernel = true;
        caps.is_lenient = true;
    }

    // Queues

    // RSS spreads only over RQs with consecutive numbers, which have to be reserved.
    std::unique_ptr<QueueBatch> begin_queues(unsigned rx_count) override {
        uint8_t log_count = rte_log2_u32(rx_count);
        check(mlx4dv_set_context_attr(context(), MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ, &log_count),
              "reserve receive queue numbers");
        return std::make_unique<DoorbellRecordSpacers>(*this);
    }

    RingFormat ring_format() const override { return RingFormat::mlx4; }

    MappedCq map_cq(ibv_cq* cq) const override {
        mlx4dv_cq found{.comp_mask = MLX4DV_CQ_MASK_UAR};
        mlx4dv_obj object{.cq = {cq, &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ), find_ring);
        if (found.cqe_size > 64) {
            throw Error(ENOTSUP, "the card has %d-byte CQEs on this host; use path=verbs",
                        found.cqe_size);
        }
        return {{static_cast<uint8_t*>(found.buf.buf), found.set_ci_db, found.cqe_cnt - 1,
                 rte_log2_u32(found.cqe_cnt)},
                static_cast<unsigned>(found.cqe_size),
                found.arm_db,
                static_cast<uint8_t*>(found.cq_uar) + MLX4_CQ_DOORBELL,
                found.cqn,
                static_cast<uint32_t>(found.arm_sn)};
    }

    // The doorbell is | command and CQ number | consumer index |, as in libmlx4's mlx4_arm_cq.
    void arm_cq(const MappedCq& cq, uint32_t index) const override {
        const uint32_t command = (cq.arm_sequence & 3) << 28 | MLX4_CQ_DB_REQ_NOT;
        write_doorbell_record(cq.arm_record, command | index);
        write_doorbell(cq.doorbell, rte_cpu_to_be_64(uint64_t{command | cq.number} << 32 | index),
                       true);
    }

    void map_rq(ibv_wq* wq, DirectRxRing& ring) const override {
        mlx4dv_rwq found{};
        mlx4dv_obj object{.rwq = {wq, &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_RWQ), find_ring);
        require_stride(1 << found.rq.wqe_shift, ds_size << ring.log_segments);
        ring.segments = static_cast<uint8_t*>(found.buf.buf) + found.rq.offset;
        ring.doorbell_record = found.rdb;
        ring.type_mask = mlx4::type_mask((ring.offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0,
                                         caps_.parses_tunnels);
    }

    std::shared_ptr<TxRing> make_tx_ring(int socket) const override {
        return make_in_eal<Mlx4TxRing>(socket);
    }

    Owned<ibv_qp> create_sq(ibv_cq* cq, DirectTxRing& ring, unsigned, SendStyle&) override {
        // The card reads this far ahead, and must find those WQEBBs stamped as stale.
        constexpr unsigned prefetched_wqebbs = 2048 / wqebb_size + 1;
        Owned<ibv_qp> qp = create_direct_qp(cq, ring, false);
        mlx4dv_qp found{.comp_mask = MLX4DV_QP_MASK_UAR_MMAP_OFFSET};
        mlx4dv_obj object{.qp = {qp.get(), &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_QP), find_ring);
        require_stride(1 << found.sq.wqe_shift, wqebb_size);
        ring.wqebbs = static_cast<uint8_t*>(found.buf.buf) + found.sq.offset;
        ring.wqebb_mask = found.sq.wqe_cnt - 1;
        ring.usable_wqebbs = found.sq.wqe_cnt - prefetched_wqebbs;
        static_cast<Mlx4TxRing&>(ring).repeat_destination = has_sriov_;
        set_doorbell(ring, found.sdb, found.uar_mmap_offset);
        return qp;
    }

    // RSS

    void check_rss(const RssConfig& rss) const override {
        Backend::check_rss(rss);
        const size_t count = rss.queues.size();
        if (rss.types == 0) {
            return;
        }
        if (!std::has_single_bit(count)) {
            throw Error(ENOTSUP,
                        "a ConnectX-3 spreads over a power of two of queues, not %zu; use %zu",
                        count, std::bit_floor(count));
        }
        for (size_t index = 0; index < count; ++index) {
            if (rss.queues[index] != rss.queues[0] / count * count + index) {
                throw Error(
                    ENOTSUP,
                    "a ConnectX-3 spreads over consecutive queues that start at a multiple of "
                    "their number, such as 0 to %zu",
                    count - 1);
            }
        }
        if (const uint64_t hashed = types_hashed_for(rss.types); hashed != rss.types) {
            log(RTE_LOG_WARNING,
                "a ConnectX-3 cannot hash just a rule's RSS types %#" PRIx64
                ", so it hashes %#" PRIx64,
                rss.types, hashed);
        }
    }

    RssConfig nearest_rss(RssConfig rss) const override {
        if (rss.types != 0) {
            rss.types = types_hashed_for(rss.types);
            rss.queues.resize(std::bit_floor(rss.queues.size()));
        }
        return rss;
    }

    // The kernel resets an RQ when its last hash QP goes, so each RQ keeps one.
    void attach_rqs(const std::vector<ibv_wq*>& rqs, bool describes_inner) override {
        Backend::attach_rqs(rqs, describes_inner);
        for (size_t queue = 0; queue < rq_count(); ++queue) {
            if (rqs[queue] != nullptr) {
                anchors_.push_back(hash_qp({.queues = {static_cast<uint16_t>(queue)}}, 0));
            }
        }
    }

    void detach_rqs() override {
        anchors_.clear();
        Backend::detach_rqs();
    }

    // Rules

    const char* objection_to(const Match& match) const override {
        const Headers& outer = match.outer;
        const std::pair<bool, const char*> objections[] = {
            {outer.source.is_used(),
             "a ConnectX-3 would ignore the source MAC; leave it out of the mask"},
            {outer.tci.is_used() && outer.tci.mask != RTE_BE16(RTE_ETHER_MAX_VLAN_ID),
             "a ConnectX-3 matches a whole VLAN id and no priority; mask with 0x0fff"},
            {outer.ether_type.is_used(), "a ConnectX-3 would ignore the EtherType; leave it out"},
            {outer.network == Network::ipv6, "a ConnectX-3 cannot match IPv6"},
            {outer.source_ipv4.is_partial() || outer.destination_ipv4.is_partial(),
             "a ConnectX-3 matches whole addresses, and no prefixes"},
            {outer.protocol.is_used() || outer.traffic_class.is_used(),
             "of IPv4, a ConnectX-3 matches only the addresses"},
            {outer.source_port.is_partial() || outer.destination_port.is_partial(),
             "a ConnectX-3 matches whole ports; mask with 0xffff"},
            {match.is_tunnel, "a ConnectX-3 cannot match VXLAN or any other tunnel"},
            {outer.transport != Transport::any && !has_ports(outer.transport),
             "after IPv4, a ConnectX-3 matches only TCP and UDP"},
            {matcher_only_field(match) != nullptr,
             "a ConnectX-3 matches only the destination MAC, one VLAN id, addresses and ports"},
        };
        const auto* found =
            std::ranges::find(objections, true, &std::pair<bool, const char*>::first);
        return found != std::end(objections) ? found->second : nullptr;
    }

    void check_rule(const Rule& rule, bool is_for_vf_address) const override {
        const auto refuse = [](rte_flow_error_type type, const char* message) {
            throw FlowRefusal{ENOTSUP, type, nullptr, message};
        };
        const Headers& outer = rule.match.outer;
        if (!outer.destination.is_whole() && outer != Headers{} &&
            outer != Headers{any_multicast}) {
            refuse(RTE_FLOW_ERROR_TYPE_ITEM,
                   "a ConnectX-3 needs an eth item with a whole destination MAC here");
        }
        if (rule.priority != 0 && outer.transport == Transport::udp &&
            outer.destination_port.is_used()) {
            refuse(RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY,
                   "a ConnectX-3 tries a rule on a UDP destination port first, whatever its "
                   "priority; give it priority 0");
        }
        // The PF lets a VF have rules only for multicast, and for addresses that it has registered.
        if (caps_.is_vf && !(outer.destination.is_whole() &&
                             (rule.match.is_multicast_only() || is_for_vf_address))) {
            refuse(RTE_FLOW_ERROR_TYPE_ITEM,
                   "a ConnectX-3 VF needs a multicast destination MAC, or one of the port's");
        }
    }

    RuleOrder order_of(const Match& match) const override {
        const bool is_plain_multicast =
            match.is_multicast_only() && match.outer.network == Network::any;
        return !match.outer.destination.is_whole() || (has_sriov_ && is_plain_multicast)
                   ? RuleOrder::last
                   : RuleOrder::by_priority;
    }

    const char* which_rules_go_last() const override {
        return "a ConnectX-3 tries last a rule with no destination MAC or, with SR-IOV, with just "
               "a "
               "multicast one; it needs isolated mode and the lowest priority in use";
    }

    // One hash QP has one set of fields for all packet types, so a rule stays one rule.
    std::vector<Rule> expand(Rule rule) override {
        const auto* rss = rule.find<RssConfig>();
        rule.actions.emplace_back(rss != nullptr ? hash_qp(*rss, fields_of(*rss)) : idle_qp());
        rule.remove<RssConfig>();
        rule.remove<Drop>();
        rule.priority = rule.match.outer.destination.is_whole() ? rule.priority : 0;
        return {rule};
    }

    // A rule without a whole destination is one of two special ones, which have no priority: that
    // for all traffic, or that for all multicast.
    HardwareRule install(const Rule& rule) const override {
        const ibv_flow_attr_type type =
            rule.match.outer.destination.is_whole() ? IBV_FLOW_ATTR_NORMAL
            : rule.match.is_multicast_only()        ? IBV_FLOW_ATTR_MC_DEFAULT
                                                    : IBV_FLOW_ATTR_ALL_DEFAULT;
        // The kernel registers a VF's new address some time after it is asked to, and until then
        // the PF refuses rules for it.
        ibv_flow* flow = nullptr;
        for (unsigned tries = caps_.is_vf ? 50 : 1;
             (flow = create_verbs_flow(rule, port_, {type})) == nullptr && errno == EINVAL &&
             --tries != 0;) {
            usleep(10'000);
        }
        return own(flow, "add a steering rule");
    }

private:
    // net/mlx4's own RSS hashes every field, and of a tunnel the inner packet if the card can. A
    // port that hashes every field does the same.
    uint64_t fields_of(const RssConfig& rss) const {
        const uint64_t fields = all_fields_of(rss.types);
        const bool is_as_stock = rss.is_ports_own && fields == all_fields_of(caps_.rss_types);
        return fields | when(is_as_stock, inner_field_);
    }

    static uint64_t all_fields_of(uint64_t types) {
        uint64_t fields = 0;
        for (const Network network : networks) {
            for (const Transport transport : transports) {
                fields |= hash_fields_of(network, transport, types);
            }
        }
        return fields;
    }

    // The card hashes ports for both IP versions or neither, and the addresses of any other packet.
    static uint64_t types_hashed_for(uint64_t wanted) {
        const auto has = [wanted](Network network, Transport transport) {
            return (wanted & rss_types_of(network, transport)) != 0;
        };
        uint64_t hashed = wanted;
        for (const Network network : networks) {
            if (!has(network, Transport::any) && !has(network, Transport::tcp) &&
                !has(network, Transport::udp)) {
                continue;
            }
            for (const Transport transport : {Transport::any, Transport::tcp, Transport::udp}) {
                const bool is_hashed = transport == Transport::any ||
                                       has(Network::ipv4, transport) ||
                                       has(Network::ipv6, transport);
                hashed |=
                    when(is_hashed && !has(network, transport), rss_types_of(network, transport));
            }
        }
        return hashed;
    }

    Owned<ibv_qp> create_hash_qp(ibv_qp_init_attr_ex& attributes, bool) override {
        Owned<ibv_qp> qp =
            own(ibv_create_qp_ex(context(), &attributes), "create an RSS queue pair");
        bring_up(qp.get(), IBV_QPS_RTR);
        return qp;
    }

    // The card has no drop action, but drops what goes to a QP that was never started.
    HashQp idle_qp() {
        HashQp qp = idle_qp_.lock();
        if (!qp) {
            struct IdleQueue {
                Owned<ibv_cq> cq;
                Owned<ibv_qp> qp;
            };
            const auto idle = std::make_shared<IdleQueue>();
            idle->cq = create_cq({.cqes = 2});
            idle->qp = create_qp(idle->cq.get(), {.max_recv_wr = 1, .max_recv_sge = 1});
            idle_qp_ = qp = HashQp(idle, idle->qp.get());
        }
        return qp;
    }

    bool has_sriov_;
    uint64_t inner_field_ = 0;
    std::vector<HashQp> anchors_;
    std::weak_ptr<ibv_qp> idle_qp_;
};

}  // namespace

std::unique_ptr<Backend> make_mlx4_backend(const Location& location, const Devargs& devargs,
                                           Capabilities& caps) {
    return std::make_unique<Mlx4Backend>(location, devargs, caps);
}

}  // namespace mlxq
