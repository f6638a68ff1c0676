#include "tx_queue.h"

#include <climits>

#include "burst/tx/verbs_ring.h"
#include "strides.h"

namespace mlxq {
namespace {

// The ol_flags that a queue with these offloads acts on.
uint64_t flags_for(uint64_t offloads, const Capabilities& caps) {
    const auto has = [offloads](uint64_t any) { return (offloads & any) != 0; };
    constexpr uint64_t tso = RTE_ETH_TX_OFFLOAD_TCP_TSO | tunnel_tso_offloads;
    const uint64_t flags =
        when(has(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | tso), RTE_MBUF_F_TX_IP_CKSUM) |
        when(has(RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM | tso),
             l4_checksum_flag) |
        when(has(RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | tunnel_tso_offloads),
             RTE_MBUF_F_TX_OUTER_IP_CKSUM) |
        when(has(tso), RTE_MBUF_F_TX_TCP_SEG);
    return flags | when(flags != 0 && caps.parses_tunnels, RTE_MBUF_F_TX_TUNNEL_MASK) |
           when(has(RTE_ETH_TX_OFFLOAD_VLAN_INSERT), RTE_MBUF_F_TX_VLAN);
}

}  // namespace

TxQueue::TxQueue(Backend& backend, const rte_eth_dev& dev, int socket, TxChoice& choice)
    : Queue(backend, dev, socket,
            backend.capabilities().is_direct ? backend.make_tx_ring(socket)
                                             : make_in_eal<VerbsTxRing>(socket)),
      choice_(choice) {}

void TxQueue::lay_out() {
    const Capabilities& caps = backend_.capabilities();
    TxRing& ring = this->ring();
    mbufs_ = make_in_eal<rte_mbuf*>(socket_, ring.descriptors);
    ring.mbufs = mbufs_.get();
    ring.mask = ring.descriptors - 1;
    ring.flag_mask = flags_for(ring.offloads, caps);
    ring.max_segments = caps.max_tx_segments;
    ring.tunnels = caps.tx_tunnels;
    ring.parser_tunnels = caps.parser_tunnels;
    ring.max_tso_payload = caps.max_tso_payload;

    const unsigned interval = backend_.devargs().tx_signal.value_or(caps.default_tx_signal);
    ring.signal_each_call = interval == 0;
    ring.signal_interval = std::min(interval == 0 ? UINT_MAX : interval, ring.size() / 2);

    if (!caps.inlines_headers) {
        const size_t size = size_t{ring.size()} * scratch_size + TsoAtRingEnd::scratch_bytes;
        scratch_ = make_in_eal<uint8_t>(socket_, size);
        scratch_mr_ = backend_.register_memory(scratch_.get(), size);
        ring.scratch = scratch_.get();
        ring.scratch_lkey = scratch_mr_->lkey;
    }
}

void TxQueue::open_direct() {
    auto& ring = static_cast<DirectTxRing&>(this->ring());
    qp_ = backend_.create_sq(cq_.get(), ring, dev_.data->nb_tx_queues, choice_.send_style);
    const MappedCq mapped = backend_.map_cq(cq_.get());
    choice_.cqe_size = mapped.cqe_size;
    ring.cq = mapped.ring;
    cqe_positions_ = make_in_eal<SendPosition>(socket_, ring.cq.mask + 1);
    ring.cqe_positions = cqe_positions_.get();
    ring.free_threshold = std::min({32U, ring.size() / 4, ring.usable_wqebbs / 4});
    if (ring.signal_each_call) {
        ring.closing_signal = 1;
    } else if (!backend_.devargs().tx_signal) {
        ring.closing_signal = backend_.capabilities().default_closing_signal;
    }
    ring.rewind();
}

// The provider sizes every WQE for the most SGEs, so a queue that needs few asks for few.
void TxQueue::open_verbs() {
    auto& ring = static_cast<VerbsTxRing&>(this->ring());
    const bool tso = (ring.flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0;
    if (tso || has(RTE_ETH_TX_OFFLOAD_MULTI_SEGS)) {
        ring.capacity = std::min(ring.size(), backend_.capabilities().max_multi_seg_packets);
    } else {
        ring.capacity = ring.size();
        ring.max_segments = 2;
    }
    const unsigned requests = ring.capacity + (tso ? TsoAtRingEnd::max_segments : 0);
    qp_ = backend_.create_qp(cq_.get(), {.max_send_wr = requests, .max_send_sge = ring.max_sges()},
                             tso ? max_tso_header : 0);
    ring.attach(qp_.get());
    if (tso) {
        ring.ring_end = backend_.find_ring_end(qp_.get());
        ring.ring_end.scratch = ring.scratch + size_t{ring.size()} * scratch_size;
        ring.ring_end.scratch_lkey = ring.scratch_lkey;
    }
}

void TxQueue::open() {
    lay_out();
    backend_.allocate_on(socket_);
    // After an error every WQE may complete: one for each packet, and as many NOPs.
    cq_ = backend_.create_cq({.cqes = 2 * ring_->size()});
    if (backend_.capabilities().is_direct) {
        open_direct();
    } else {
        open_verbs();
    }
}

// The card must have let go of the packets before the pool gets them.
void TxQueue::close() {
    const auto lock = exclude_queries<VerbsTxRing>();
    ring_->state = State::stopped;
    qp_.reset();
    cq_.reset();
    scratch_mr_.reset();
    scratch_.reset();
    cqe_positions_.reset();
    ring().free_all();
}

void TxQueue::start(bool) {
    stop();  // An earlier try may have come half way.
    backend_.bring_up(qp_.get(), IBV_QPS_RTS);
    ring().fast_free = has(RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) && !StrideBuffers::may_be_lent();
    ring_->state.store(State::running, std::memory_order_release);
}

void TxQueue::stop() {
    if (qp_->state != IBV_QPS_RESET) {
        const auto lock = exclude_queries<VerbsTxRing>();
        ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
        if (ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE) != 0) {
            // Firmware may insist on being told the queue's state, which a query teaches the
            // kernel.
            ibv_qp_attr state{};
            ibv_qp_init_attr ignored{};
            ibv_query_qp(qp_.get(), &state, IBV_QP_STATE, &ignored);
            check(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE), "stop a send queue");
        }
        choice_.bursts().discard_cqes(ring());
        ring().free_all();
    }
}

}  // namespace mlxq
