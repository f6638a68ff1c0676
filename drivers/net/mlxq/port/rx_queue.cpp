#include "rx_queue.h"

#include <rte_mbuf_dyn.h>

#include <bit>

#include "burst/mlx4/cqe.h"
#include "burst/mlx5/cqe.h"
#include "shared_port.h"

namespace mlxq {
namespace {

constexpr unsigned min_frames = 4;

// An untagged frame and its CRC, or a tagged one without.
constexpr unsigned frame_overhead = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;

// What libmlx5 will pick.
bool has_long_entries() {
    const char* size = getenv("MLX5_CQE_SIZE");
    return size != nullptr && atoi(size) == 128;
}

}  // namespace

RxQueue::RxQueue(Device& device, MrCache& memory, const rte_eth_dev& dev, uint16_t index,
                 unsigned descriptors, int socket, const rte_eth_rxconf& configuration,
                 rte_mempool& pool)
    : device_(device),
      memory_(memory),
      dev_(dev),
      socket_(socket),
      ring_(make_in_eal<RxRing>(socket)) {
    RxRing& ring = *ring_;
    set_up_ring(ring, dev, Direction::rx, index, descriptors, configuration.offloads,
                configuration.rx_deferred_start != 0);
    ring.pool = &pool;
    ring.buffer_size = rte_pktmbuf_data_room_size(&pool);
    ring.allowed_vlans = dev.data->vlan_filter_conf.ids;
    if (has(RTE_ETH_RX_OFFLOAD_TIMESTAMP) &&
        rte_mbuf_dyn_rx_timestamp_register(&ring.timestamp_offset, &ring.timestamp_flag) != 0) {
        throw Error(rte_errno, "mbufs have no room left for a timestamp field");
    }
}

unsigned RxQueue::segments_for(unsigned mtu) const {
    const unsigned first = ring_->buffer_size - RTE_PKTMBUF_HEADROOM;
    const unsigned frame = mtu + frame_overhead;
    if (frame <= first) {
        return 1;
    }
    if (!has(RTE_ETH_RX_OFFLOAD_SCATTER)) {
        throw Error(
            EINVAL,
            "Rx queue %u: MTU %u makes frames of %u bytes, and its mbufs hold %u; use larger "
            "mbufs, or the scatter offload",
            ring_->queue, mtu, frame, first);
    }
    const unsigned rest = frame + (has(RTE_ETH_RX_OFFLOAD_KEEP_CRC) ? RTE_VLAN_HLEN : 0) - first;
    const unsigned segments =
        std::bit_ceil(1 + (rest + ring_->buffer_size - 1) / ring_->buffer_size);
    if (segments > device_.can().max_rx_segments) {
        throw Error(
            EINVAL,
            "Rx queue %u: MTU %u needs %u mbufs of %u bytes for a frame, and the card takes "
            "%u; use larger mbufs",
            ring_->queue, mtu, segments, ring_->buffer_size, device_.can().max_rx_segments);
    }
    return segments;
}

void RxQueue::check_mtu(unsigned mtu) const {
    if (const unsigned needed = segments_for(mtu); needed > 1U << ring_->log_segments) {
        throw Error(EBUSY,
                    "Rx queue %u: MTU %u needs %u mbufs for a frame, and it was started with %u; "
                    "stop the port first",
                    ring_->queue, mtu, needed, 1U << ring_->log_segments);
    }
}

// As in the stock drivers, the descriptors that the application asks for count buffers.
void RxQueue::lay_out() {
    RxRing& ring = *ring_;
    const unsigned segments = segments_for(dev_.data->mtu);
    const unsigned frames = std::max(ring.descriptors / segments, min_frames);
    mbufs_ = make_in_eal<rte_mbuf*>(socket_, frames * segments);
    ring.mask = frames - 1;
    ring.log_segments = rte_log2_u32(segments);
    ring.mbufs = mbufs_.get();
    ring.more_mbufs = ring.mbufs + frames;
    ring.refill_threshold = std::clamp(frames / 4, 1U, 64 / segments);
}

void RxQueue::describe_packets() {
    RxRing& ring = *ring_;
    const Capabilities& can = device_.can();
    rte_mbuf model{};
    model.data_off = RTE_PKTMBUF_HEADROOM;
    model.nb_segs = 1;
    model.port = ring.port;
    rte_mbuf_refcnt_set(&model, 1);
    ring.fresh.rearm_data = load<uint64_t>(&model.rearm_data);

    const bool pinned =
        (rte_pktmbuf_priv_flags(ring.pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0;
    const bool checksums = has(RTE_ETH_RX_OFFLOAD_CHECKSUM);
    ring.hashes = has(RTE_ETH_RX_OFFLOAD_RSS_HASH) ||
                  (dev_.data->dev_conf.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG) != 0;
    ring.fresh.flags = pinned ? RTE_MBUF_F_EXTERNAL : 0;
    ring.kind_mask =
        can.is_mlx4() ? mlx4::kind_mask(checksums, can.parses_tunnels) : mlx5::kind_mask(checksums);

    const bool strip = has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP);
    ring.extras.clear();
    ring.extras.set(extra::scatter, ring.log_segments != 0);
    ring.extras.set(extra::crc, has(RTE_ETH_RX_OFFLOAD_KEEP_CRC));
    ring.extras.set(extra::timestamp, has(RTE_ETH_RX_OFFLOAD_TIMESTAMP));
    ring.extras.set(can.card_strips_vlan ? extra::stripped_vlan : extra::strip_vlan, strip);
}

CqRequest RxQueue::cq_request() const {
    const Capabilities& can = device_.can();
    CqRequest request{.entries = ring_->size(), .channel = channel_.get()};
    const bool timestamps = has(RTE_ETH_RX_OFFLOAD_TIMESTAMP);
    if (timestamps) {
        // On mlx5 this also picks the clock that rte_eth_read_clock reads (mlx5_ib's
        // get_ts_format).
        request.fields |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    }
    if (!can.is_mlx4() && !can.is_direct()) {
        request.fields |= IBV_WC_EX_WITH_FLOW_TAG;
    }
    // The packets of a group would share one timestamp.
    request.compress = can.is_direct() && can.compresses && !timestamps &&
                       device_.devargs().rxq_cqe_comp_en != 0 &&
                       (can.compresses_long_entries || !has_long_entries());
    return request;
}

void RxQueue::open() {
    RxRing& ring = *ring_;
    const Capabilities& can = device_.can();
    lay_out();
    describe_packets();
    pool_lkey_ = memory_.add_pool(*ring.pool);

    device_.allocate_on(socket_);
    if (dev_.data->dev_conf.intr_conf.rxq != 0) {
        channel_ = own(ibv_create_comp_channel(device_.context()), "create an interrupt channel");
        check(make_nonblocking(channel_->fd), "create an interrupt channel");
    }
    const CqRequest request = cq_request();
    cq_ = device_.create_cq(request);

    uint32_t flags = 0;
    if (has(RTE_ETH_RX_OFFLOAD_KEEP_CRC)) {
        flags |= IBV_WQ_FLAGS_SCATTER_FCS;
    }
    card_strips_ = has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP) && can.card_strips_vlan;
    if (card_strips_) {
        flags |= IBV_WQ_FLAGS_CVLAN_STRIPPING;
    }
    if (device_.devargs().rxq_pkt_pad_en != 0 && can.pads_writes) {
        flags |= IBV_WQ_FLAGS_PCI_WRITE_END_PADDING;
    }
    wq_ = device_.create_wq(cq_.get(), ring.size(), 1 << ring.log_segments, flags);

    if (can.is_direct()) {
        const MappedCq mapped = map_cq(can.family, cq_.get());
        ring.cq = mapped.ring;
        alarm_ = mapped.alarm;
        entry_size_ = mapped.entry_size;
        map_receive_queue(can.family, wq(), ring);
    } else {
        auto* extended = request.fields != 0 ? reinterpret_cast<ibv_cq_ex*>(cq_.get()) : nullptr;
        verbs_ = std::make_unique<VerbsRx>(ring, cq_.get(), extended, wq(),
                                           device_.devargs().poll_batch);
        ring.verbs = verbs_.get();
    }
}

// The card must have let go of the buffers before the pool gets them.
void RxQueue::close() {
    ring_->state = State::stopped;
    wq_.reset();
    cq_.reset();
    channel_.reset();
    verbs_.reset();
    ring_->verbs = nullptr;
    if (mbufs_) {
        ring_->free_buffers();
        mbufs_.reset();
    }
}

void RxQueue::change_state(ibv_wq_state state) {
    ibv_wq_attr attributes{.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state};
    int result = ibv_modify_wq(wq(), &attributes);
    if (result != 0 && state == IBV_WQS_RESET) {
        // The kernel is not told when the card fails a queue, and firmware may insist on the truth.
        attributes.attr_mask |= IBV_WQ_ATTR_CURR_STATE;
        attributes.curr_wq_state = IBV_WQS_ERR;
        result = ibv_modify_wq(wq(), &attributes);
    }
    check(result, state == IBV_WQS_RDY ? "start a receive queue" : "stop a receive queue");
}

void RxQueue::run(const Bursts& bursts, bool must_fill) {
    RxRing& ring = *ring_;
    halt(bursts);  // An earlier try may have come half way.
    ring.fill_first(pool_lkey_);
    try {
        if (must_fill && ring.head != ring.size()) {
            throw Error(ENOMEM, "Rx queue %u needs %u mbufs, and the pool '%s' had about %u for it",
                        ring.queue, ring.size() << ring.log_segments, ring.pool->name,
                        ring.head << ring.log_segments);
        }
        change_state(IBV_WQS_RDY);
        // The card takes this change only while a queue runs.
        if (device_.can().card_strips_vlan && card_strips_ != has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP)) {
            apply_vlan_strip(!card_strips_);
        }
    } catch (...) {
        ring.free_buffers();
        throw;
    }
    if (bursts.post_first(ring)) {
        ring.state.store(State::running, std::memory_order_release);
    }
}

void RxQueue::halt(const Bursts& bursts) {
    RxRing& ring = *ring_;
    if (wq_->state != IBV_WQS_RESET) {
        const unsigned waiting = bursts.frames_waiting(ring);
        change_state(IBV_WQS_RESET);
        ring.counters(Count::lost).add(waiting);
        bursts.discard_completions(ring);
        ring.free_buffers();
    }
}

// Frames that the card stripped may still wait after it is told not to, so bursts look for
// one more lap of the ring.
void RxQueue::strip_vlan(bool on) {
    if (!device_.can().card_strips_vlan) {
        ring_->extras.set(extra::strip_vlan, on);
    } else if (wq_ && on != has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP)) {
        ring_->extras.set(extra::stripped_vlan, true);
        if (wq_->state == IBV_WQS_RDY) {
            apply_vlan_strip(on);
        }
        if (!on) {
            ring_->extras.end_after(extra::stripped_vlan, ring_->size());
        }
    }
    ring_->offloads = (ring_->offloads & ~RTE_ETH_RX_OFFLOAD_VLAN_STRIP) |
                      (on ? RTE_ETH_RX_OFFLOAD_VLAN_STRIP : 0);
}

void RxQueue::apply_vlan_strip(bool on) {
    ibv_wq_attr attributes{
        .attr_mask = IBV_WQ_ATTR_FLAGS,
        .flags = on ? uint32_t{IBV_WQ_FLAGS_CVLAN_STRIPPING} : 0,
        .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING,
    };
    check(ibv_modify_wq(wq(), &attributes), "change VLAN stripping");
    card_strips_ = on;
}

void RxQueue::enable_interrupt() {
    if (!channel_) {
        throw Error(EINVAL, "Rx interrupts need intr_conf.rxq at configure, and a started port");
    }
    if (verbs_) {
        check(ibv_req_notify_cq(cq_.get(), 0), "ask for an interrupt");
    } else {
        alarm_.arm(ring_->cq.index);
    }
}

// A request cannot be taken back. This consumes any interrupt that has come.
void RxQueue::disable_interrupt() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    while (channel_ && ibv_get_cq_event(channel_.get(), &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        ++alarm_.sequence;
    }
}

}  // namespace mlxq
