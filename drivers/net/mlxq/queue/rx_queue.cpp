#include "rx_queue.h"

#include <rte_mbuf_dyn.h>

#include <utility>

#include "burst/rx/verbs_ring.h"

namespace mlxq {
namespace {

constexpr unsigned min_frames = 4;

// An untagged frame and its CRC, or a tagged one without.
constexpr unsigned frame_overhead = RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;

// A ring that could have strides may yet be opened as a plain one.
std::shared_ptr<Ring> make_rx_ring(const Device& device, int socket) {
    if (!device.capabilities().is_direct) {
        return make_in_eal<VerbsRxRing>(socket);
    }
    if (device.devargs().mprq_en != 0) {
        return make_in_eal<StridingRxRing>(socket);
    }
    return make_in_eal<DirectRxRing>(socket);
}

}  // namespace

RxQueue::RxQueue(Backend& backend, const rte_eth_dev& dev, int socket, RxChoice& choice,
                 MrCache& mrs, rte_mempool& pool)
    : Queue(backend, dev, socket, make_rx_ring(backend, socket)), choice_(choice), mrs_(mrs) {
    ring().pool = &pool;
    ring().buffer_size = rte_pktmbuf_data_room_size(&pool);
    ring().allowed_vlans = dev.data->vlan_filter_conf.ids;
}

unsigned RxQueue::segments_for(unsigned mtu) const {
    const unsigned first = ring().buffer_size - RTE_PKTMBUF_HEADROOM;
    const unsigned frame = mtu + frame_overhead;
    if (frame <= first) {
        return 1;
    }
    const unsigned rest = frame + (has(RTE_ETH_RX_OFFLOAD_KEEP_CRC) ? RTE_VLAN_HLEN : 0) - first;
    return std::bit_ceil(1 + (rest + ring().buffer_size - 1) / ring().buffer_size);
}

unsigned RxQueue::max_segments() const {
    return has(RTE_ETH_RX_OFFLOAD_SCATTER) ? backend_.capabilities().max_rx_segments : 1;
}

void RxQueue::require_room(unsigned mtu) const {
    const unsigned segments = segments_for(mtu);
    if (segments > 1 && !has(RTE_ETH_RX_OFFLOAD_SCATTER)) {
        throw Error(
            EINVAL,
            "Rx queue %u: MTU %u makes frames of %u bytes, and its mbufs hold %u; use larger "
            "mbufs, or the scatter offload",
            ring_->queue, mtu, mtu + frame_overhead, ring().buffer_size - RTE_PKTMBUF_HEADROOM);
    }
    if (segments > max_segments()) {
        throw Error(
            EINVAL,
            "Rx queue %u: MTU %u needs %u mbufs of %u bytes for a frame, and the card takes "
            "%u; use larger mbufs",
            ring_->queue, mtu, segments, ring().buffer_size, max_segments());
    }
}

void RxQueue::check_room(unsigned mtu) const {
    const unsigned needed = segments_for(mtu);
    if (strides_ && has(RTE_ETH_RX_OFFLOAD_SCATTER)) {
        return;  // A buffer of strides holds any frame.
    }
    if (needed > 1U << ring().log_segments) {
        log(RTE_LOG_WARNING,
            "%s: Rx queue %u takes frames of up to %u bytes, and counts longer ones in ierrors; "
            "for "
            "MTU %u, %s",
            dev_.data->name, ring_->queue,
            (ring().buffer_size << ring().log_segments) - RTE_PKTMBUF_HEADROOM, mtu,
            needed <= max_segments()          ? "stop and start the port"
            : has(RTE_ETH_RX_OFFLOAD_SCATTER) ? "use larger mbufs"
                                              : "use larger mbufs, or the scatter offload");
    }
}

// As in the stock drivers, the descriptors that the application asks for count buffers.
void RxQueue::lay_out() {
    RxRing& ring = this->ring();
    const unsigned segments = std::min(segments_for(dev_.data->mtu), max_segments());
    const unsigned frames = std::max(ring.descriptors / segments, min_frames);
    mbufs_ =
        make_in_eal<rte_mbuf*>(socket_, frames * segments + 4);  // Bursts prefetch by four more.
    ring.mask = frames - 1;
    ring.log_segments = rte_log2_u32(segments);
    ring.mbufs = mbufs_.get();
    ring.more_mbufs = ring.mbufs + frames;
    ring.refill_threshold = std::clamp(frames / 4, 1U, 64 / segments);
}

void RxQueue::lay_out_strides() {
    constexpr unsigned mbufs_at_once = 64;
    constexpr unsigned beyond_any_mtu = 1 << 14;
    StridingRxRing& ring = striding_ring();
    ring.crc_size = has(RTE_ETH_RX_OFFLOAD_KEEP_CRC) ? RTE_ETHER_CRC_LEN : 0;
    if (!shape_strides(backend_, dev_.data->mtu + frame_overhead + ring.crc_size, ring) &&
        !std::exchange(warned_of_strides_, true)) {
        log(RTE_LOG_WARNING,
            "%s: Rx queue %u has buffers of %u strides of %u bytes, the nearest to the mprq "
            "devargs that the card and %u descriptors allow",
            dev_.data->name, ring.queue, ring.stride_count, 1U << ring.log_stride_size,
            ring.descriptors);
    }
    const unsigned room = ring.buffer_size - RTE_PKTMBUF_HEADROOM;
    ring.longest_short = std::min(backend_.devargs().mprq_max_memcpy_len, room);
    ring.longest_frame =
        has(RTE_ETH_RX_OFFLOAD_SCATTER) ? beyond_any_mtu : std::min(room, beyond_any_mtu);
    mbufs_ = make_in_eal<rte_mbuf*>(socket_, ring.size());
    ring.mbufs = mbufs_.get();
    ring.log_segments = 0;
    ring.refill_threshold = std::min(ring.descriptors, mbufs_at_once);
    strides_.emplace(ring, mrs_, socket_);
}

void RxQueue::describe_packets() {
    RxRing& ring = this->ring();
    rte_mbuf model{};
    model.data_off = RTE_PKTMBUF_HEADROOM;
    model.nb_segs = 1;
    model.port = ring.port;
    rte_mbuf_refcnt_set(&model, 1);
    ring.rearm = {load<uint64_t>(&model.rearm_data),
                  has_pinned_buffers(*ring.pool) ? RTE_MBUF_F_EXTERNAL : 0};

    if (has(RTE_ETH_RX_OFFLOAD_TIMESTAMP) &&
        rte_mbuf_dyn_rx_timestamp_register(&ring.timestamp_offset, &ring.timestamp_flag) != 0) {
        throw Error(rte_errno, "mbufs have no room left for a timestamp field");
    }
    SlowOffloads& slow = ring.slow_offloads;
    slow.clear();
    slow.set(SlowOffloads::scatter, ring.log_segments != 0);
    slow.set(SlowOffloads::crc, has(RTE_ETH_RX_OFFLOAD_KEEP_CRC));
    slow.set(SlowOffloads::timestamp, has(RTE_ETH_RX_OFFLOAD_TIMESTAMP));
    slow.set(backend_.capabilities().strips_vlan ? SlowOffloads::stripped_vlan
                                                 : SlowOffloads::strip_vlan,
             has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP));
}

void RxQueue::open() {
    const Capabilities& caps = backend_.capabilities();
    choice_.is_striding =
        backend_.devargs().mprq_en != 0 && obstacle_to_strides(backend_, dev_) == nullptr;
    choice_.is_striding ? lay_out_strides() : lay_out();
    describe_packets();
    pool_lkey_ = mrs_.add_pool(*ring().pool);

    backend_.allocate_on(socket_);
    if (dev_.data->dev_conf.intr_conf.rxq != 0) {
        channel_ = own(ibv_create_comp_channel(backend_.context()), "create an interrupt channel");
        check(make_nonblocking(channel_->fd), "create an interrupt channel");
    }
    // The timestamp flag also picks the clock that rte_eth_read_clock reads (mlx5_ib's
    // get_ts_format).
    cq_ = backend_.create_rx_cq(
        {ring().size(), channel_.get(),
         when(has(RTE_ETH_RX_OFFLOAD_TIMESTAMP), IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)});
    const uint32_t flags =
        when(has(RTE_ETH_RX_OFFLOAD_KEEP_CRC), IBV_WQ_FLAGS_SCATTER_FCS) |
        when(has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP) && caps.strips_vlan, IBV_WQ_FLAGS_CVLAN_STRIPPING) |
        when(backend_.devargs().rxq_pkt_pad_en != 0 && caps.pads_writes,
             IBV_WQ_FLAGS_PCI_WRITE_END_PADDING);
    wq_ = strides_ ? backend_.create_striding_rq(cq_.get(), striding_ring(), flags)
                   : backend_.create_wq(cq_.get(), ring().size(), 1 << ring().log_segments, flags);
    vlan_strip_awaits_start_ = false;

    if (caps.is_direct) {
        auto& direct = static_cast<DirectRxRing&>(ring());
        mapped_cq_ = backend_.map_cq(cq_.get());
        choice_.cqe_size = mapped_cq_.cqe_size;
        direct.cq = mapped_cq_.ring;
        direct.session_position = 0;
        direct.with_hash = has(RTE_ETH_RX_OFFLOAD_RSS_HASH) ||
                           (dev_.data->dev_conf.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG) != 0;
        if (!strides_) {
            backend_.map_rq(wq(), direct);
        }
    } else {
        static_cast<VerbsRxRing&>(ring()).attach(cq_.get(), wq(), backend_.devargs().poll_batch);
    }
}

// The card must have let go of the buffers before the pool gets them.
void RxQueue::close() {
    const auto lock = exclude_queries<VerbsRxRing>();
    ring_->state = State::stopped;
    wq_.reset();
    cq_.reset();
    channel_.reset();
    strides_.reset();
    if (mbufs_) {
        ring().free_buffers();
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

void RxQueue::start(bool is_recovery) {
    RxRing& ring = this->ring();
    stop();  // An earlier try may have come half way.
    choice_.bursts().fill_first(ring, pool_lkey_);
    try {
        if (!is_recovery && !strides_ && ring.head != ring.size()) {
            throw Error(ENOMEM, "Rx queue %u needs %u mbufs, and the pool '%s' had about %u for it",
                        ring.queue, ring.size() << ring.log_segments, ring.pool->name,
                        ring.head << ring.log_segments);
        }
        change_state(IBV_WQS_RDY);
        if (vlan_strip_awaits_start_) {
            tell_card_of_vlan_strip(has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP));
        }
    } catch (...) {
        ring.free_buffers();
        throw;
    }
    if (choice_.bursts().post_first(ring)) {
        ring.state.store(State::running, std::memory_order_release);
    }
}

void RxQueue::stop() {
    RxRing& ring = this->ring();
    if (wq_->state != IBV_WQS_RESET) {
        const unsigned waiting = choice_.bursts().frames_waiting(ring);
        const auto lock = exclude_queries<VerbsRxRing>();
        change_state(IBV_WQS_RESET);
        ring.counters(Count::lost).add(waiting);
        choice_.bursts().discard_cqes(ring);
        ring.free_buffers();
    }
}

// Frames that the card stripped may still wait after it is told not to, so bursts look for
// one more lap of the ring.
void RxQueue::strip_vlan(bool on) {
    if (!backend_.capabilities().strips_vlan) {
        ring().slow_offloads.set(SlowOffloads::strip_vlan, on);
    } else if (wq_ && on != has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP)) {
        ring().slow_offloads.set(SlowOffloads::stripped_vlan, true);
        tell_card_of_vlan_strip(on);
        if (!on) {
            ring().slow_offloads.end_after(SlowOffloads::stripped_vlan, ring_->size());
        }
    }
    ring_->offloads = (ring_->offloads & ~RTE_ETH_RX_OFFLOAD_VLAN_STRIP) |
                      (on ? RTE_ETH_RX_OFFLOAD_VLAN_STRIP : 0);
}

// The card takes this change only while the RQ is ready.
void RxQueue::tell_card_of_vlan_strip(bool on) {
    ibv_wq_attr attributes{
        .attr_mask = IBV_WQ_ATTR_FLAGS,
        .flags = on ? uint32_t{IBV_WQ_FLAGS_CVLAN_STRIPPING} : 0,
        .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING,
    };
    if (wq_->state == IBV_WQS_RDY) {
        check(ibv_modify_wq(wq(), &attributes), "change VLAN stripping");
    }
    vlan_strip_awaits_start_ = wq_->state != IBV_WQS_RDY;
}

void RxQueue::enable_interrupt() {
    if (!channel_) {
        throw Error(EINVAL, "Rx interrupts need intr_conf.rxq at configure, and a started port");
    }
    if (backend_.capabilities().is_direct) {
        backend_.arm_cq(mapped_cq_, static_cast<DirectRxRing&>(ring()).cq.index & 0xffffff);
    } else {
        check(ibv_req_notify_cq(cq_.get(), 0), "ask for an interrupt");
    }
}

// An armed CQ cannot be disarmed, so this only consumes any interrupt that has come.
void RxQueue::disable_interrupt() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    while (channel_ && ibv_get_cq_event(channel_.get(), &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        ++mapped_cq_.arm_sequence;
    }
}

}  // namespace mlxq
