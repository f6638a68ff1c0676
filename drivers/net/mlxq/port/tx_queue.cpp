#include "tx_queue.h"

#include <climits>

#include "burst/mlx5/wqe.h"
#include "shared_port.h"

namespace mlxq {
namespace {

// Half of it must hold the longest descriptor.
constexpr unsigned min_blocks = 64;

// The shortest length, of `base` plus whole steps, that is not less than `wanted`.
constexpr unsigned round_up(unsigned wanted, unsigned base, unsigned step) {
    return base + RTE_ALIGN_CEIL(std::max(wanted, base) - base, step);
}

uint64_t flags_for(uint64_t offloads, const Capabilities& can) {
    const auto when = [offloads](uint64_t any, uint64_t flags) {
        return (offloads & any) != 0 ? flags : 0;
    };
    constexpr uint64_t tso = RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO;
    const uint64_t flags =
        when(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | tso, RTE_MBUF_F_TX_IP_CKSUM) |
        when(RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM | tso, l4_checksum_flag) |
        when(RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO,
             RTE_MBUF_F_TX_OUTER_IP_CKSUM) |
        when(tso, RTE_MBUF_F_TX_TCP_SEG);
    return flags | (flags != 0 && can.parses_tunnels ? RTE_MBUF_F_TX_TUNNEL_MASK : 0) |
           when(RTE_ETH_TX_OFFLOAD_VLAN_INSERT, RTE_MBUF_F_TX_VLAN);
}

}  // namespace

// Lengths are rounded up to what fills the same blocks.
Inlining::Inlining(const Capabilities& can, const Devargs& devargs, unsigned queues) {
    if (can.is_mlx4() || !can.is_direct()) {
        return;
    }
    constexpr unsigned longest = mlx5::max_inline - 2 * unit_size;
    if (can.needs_inlined_header || devargs.txq_inline_min != 0) {
        header = round_up(devargs.txq_inline_min, min_send_length, unit_size);
    }
    if (devargs.txq_inline_max != 0 && queues >= devargs.txqs_min_inline) {
        send = std::min(round_up(devargs.txq_inline_max, min_send_length + unit_size, block_size),
                        longest);
    }
    if (can.sends_multi_packet && devargs.txq_mpw_en != 0 && header == 0) {
        if (send != 0 && devargs.txq_inline_mpw != 0) {
            constexpr unsigned in_first_unit = unit_size - sizeof(uint32_t);
            multi_packet = std::min(
                round_up(devargs.txq_inline_mpw, in_first_unit + block_size, block_size), longest);
        }
        style = send != 0 ? SendStyle::multi_packet_inlined : SendStyle::multi_packet;
    }
    send = std::max(send, header);
}

TxQueue::TxQueue(Device& device, const rte_eth_dev& dev, uint16_t index, unsigned descriptors,
                 int socket, const rte_eth_txconf& configuration)
    : device_(device), dev_(dev), socket_(socket), ring_(make_in_eal<TxRing>(socket)) {
    const Capabilities& can = device.can();
    TxRing& ring = *ring_;
    set_up_ring(ring, dev, Direction::tx, index, descriptors, configuration.offloads,
                configuration.tx_deferred_start != 0);

    mbufs_ = make_in_eal<rte_mbuf*>(socket, ring.descriptors);
    ring.mbufs = mbufs_.get();
    ring.mask = ring.descriptors - 1;
    ring.flag_mask = flags_for(ring.offloads, can);
    ring.max_segments = can.max_tx_segments;
    ring.max_tso_payload = can.max_tso_payload;
    ring.repeat_destination = can.is_vf || can.has_vfs;

    // Only mlx5's direct path can reclaim an unsignalled tail.
    const unsigned interval =
        device.devargs().tx_signal.value_or(can.is_direct() && !can.is_mlx4() ? 32 : 0);
    ring.signal_each_call = interval == 0;
    ring.signal_interval = std::min(interval == 0 ? UINT_MAX : interval, ring.size() / 2);
}

void TxQueue::register_scratch() {
    const size_t size = size_t{ring_->size()} * scratch_size + TsoAtRingEnd::scratch_bytes;
    scratch_ = make_in_eal<uint8_t>(socket_, size);
    scratch_mr_ = device_.register_memory(scratch_.get(), size);
    ring_->scratch = scratch_.get();
    ring_->scratch_lkey = scratch_mr_->lkey;
}

// The provider sizes the ring in requests of one block each.
void TxQueue::open_direct() {
    const Capabilities& can = device_.can();
    TxRing& ring = *ring_;
    const Inlining inlining(can, device_.devargs(), dev_.data->nb_tx_queues);
    ring.inline_min = inlining.header;
    ring.inline_send = inlining.send;
    ring.inline_multi = inlining.multi_packet;

    const bool long_descriptors =
        inlining.send > min_send_length || (ring.flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0;
    const unsigned blocks = std::clamp(ring.size() * (long_descriptors ? 2 : 1), min_blocks,
                                       std::max(can.max_tx_descriptors, min_blocks));
    qp_ = device_.create_qp(cq_.get(), {.max_send_wr = blocks, .max_send_sge = 1});
    map_send_queue(device_, qp_.get(), ring);

    const MappedCq mapped = map_cq(can.family, cq_.get());
    ring.cq = mapped.ring;
    entry_size_ = mapped.entry_size;
    promised_ = make_in_eal<SendPosition>(socket_, ring.cq.mask + 1);
    ring.promised = promised_.get();
    ring.promises = 0;
    ring.free_threshold = std::min({32U, ring.size() / 4, ring.usable_blocks / 4});
}

// One more buffer than a packet has segments, for a header that the driver puts together.
void TxQueue::open_verbs() {
    TxRing& ring = *ring_;
    const bool tso = (ring.flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0;
    if (!tso && !has(RTE_ETH_TX_OFFLOAD_MULTI_SEGS)) {
        ring.max_segments = 2;
    }
    const unsigned buffers = ring.max_segments + 1;
    // libmlx5 sizes its ring for the longest request, and the card limits that ring.
    const Capabilities& can = device_.can();
    const bool is_long = !can.is_mlx4() && ring.max_segments == can.max_tx_segments;
    const unsigned capacity = std::min(ring.size(), can.max_tx_descriptors / (is_long ? 2 : 1));
    const unsigned requests = capacity + (tso ? TsoAtRingEnd::max_segments : 0);
    qp_ = device_.create_qp(cq_.get(), {.max_send_wr = requests, .max_send_sge = buffers},
                            tso ? max_tso_header : 0);
    verbs_ = std::make_unique<VerbsTx>(ring, qp_.get(), capacity, buffers);
    if (tso) {
        verbs_->ring_end = find_ring_end(qp_.get());
        verbs_->ring_end.scratch = ring.scratch + size_t{ring.size()} * scratch_size;
        verbs_->ring_end.scratch_lkey = ring.scratch_lkey;
    }
    ring.verbs = verbs_.get();
}

void TxQueue::open() {
    const Capabilities& can = device_.can();
    device_.allocate_on(socket_);
    if (can.is_mlx4() || !can.is_direct()) {
        register_scratch();
    }
    // After an error every descriptor may complete: one for each packet, and as many no-ops.
    cq_ = device_.create_cq({.entries = 2 * ring_->size()});
    if (can.is_direct()) {
        open_direct();
    } else {
        open_verbs();
    }
}

// The card must have let go of the packets before the pool gets them.
void TxQueue::close() {
    ring_->state = State::stopped;
    qp_.reset();
    cq_.reset();
    verbs_.reset();
    scratch_mr_.reset();
    scratch_.reset();
    promised_.reset();
    ring_->free_all();
}

void TxQueue::run(const Bursts& bursts) {
    halt(bursts);  // An earlier try may have come half way.
    device_.bring_up(qp_.get(), IBV_QPS_RTS);
    ring_->fast_free = has(RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE);
    ring_->state.store(State::running, std::memory_order_release);
}

void TxQueue::halt(const Bursts& bursts) {
    if (qp_->state != IBV_QPS_RESET) {
        ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
        if (ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE) != 0) {
            // Firmware may insist on being told the queue's state, which a query teaches the
            // kernel.
            ibv_qp_attr state{};
            ibv_qp_init_attr ignored{};
            ibv_query_qp(qp_.get(), &state, IBV_QP_STATE, &ignored);
            check(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE), "stop a send queue");
        }
        bursts.discard_completions(*ring_);
        ring_->free_all();
    }
}

}  // namespace mlxq
