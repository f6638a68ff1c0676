// The direct Tx burst, for either family. `Sender` is mlx4::Sender or mlx5::Sender, which writes
// the WQEs, and `Cqe` is that family's CQE format. A burst
//
//   1. reads CQEs, and frees in bulk the mbufs that they cover;
//   2. writes WQEs: for a run of plain packets at a time, and for any other packet as a Frame;
//   3. signals a WQE after every `signal_interval` packets;
//   4. rings the doorbell once.
#pragma once

#include "direct_ring.h"
#include "frame.h"

namespace mlxq::direct {
inline namespace MLXQ_ISA {

// The packets before the WQE that failed have left. The rest are lost.
template <typename Sender, typename Cqe>
[[gnu::cold, gnu::noinline]] void take_send_error(DirectTxRing& ring) {
    const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index);
    const uint16_t failed = load_be16(cqe + Cqe::wqe_index_at);
    uint32_t& at = ring.wqebb_completed;
    while (at != ring.wqebb_head && ((at - failed) & ring.wqebb_mask) != 0) {
        const SendPosition size = Sender::measure_wqe(ring, at);
        ring.completed += size.packets;
        at += size.wqebbs;
    }
    ring.counters(Count::lost).add(ring.head - ring.completed);
    ring.fail("syndrome", cqe[Cqe::syndrome_at], cqe[Cqe::syndrome_at - 1]);
}

// Advances `ring.completed`. Returns false if the queue has failed.
template <typename Sender, typename Cqe>
MLXQ_INLINE bool poll_sends(DirectTxRing& ring) {
    CqeStatus status = ring.cq.status<Cqe>(ring.cq.index);
    while (status == CqeStatus::done) {
        const SendPosition done = ring.cqe_positions[ring.cq.index & ring.cq.mask];
        ring.completed = done.packets;
        ring.wqebb_completed = done.wqebbs;
        ring.counters(Count::completions).add(1);
        const bool expects_more = ++ring.cq.index != ring.requested_cqes;
        status = expects_more ? ring.cq.status<Cqe>(ring.cq.index) : CqeStatus::none;
    }
    if (status != CqeStatus::none) [[unlikely]] {
        take_send_error<Sender, Cqe>(ring);
        return false;
    }
    return true;
}

template <typename Sender>
MLXQ_INLINE void reclaim_wqes(DirectTxRing& ring) {
    Sender::reclaim_wqebbs(ring, ring.wqebb_completed);
    ring.cq.release();
}

// Freeing is cheaper in bulk, so a small burst leaves it to a later one. It does not if it needs
// the room, or if it sends nothing, which makes `offered - 1` wrap.
MLXQ_INLINE bool is_time_to_free(const DirectTxRing& ring, unsigned offered) {
    return ring.completed - ring.tail >= ring.free_threshold ||
           ring.wqebb_completed - ring.wqebb_tail >= ring.free_threshold ||
           offered - 1 >= ring.room();
}

template <typename Sender>
MLXQ_INLINE void signal_last_wqe(DirectTxRing& ring) {
    Sender::request_cqe(ring.last_wqe);
    const SendPosition end{ring.signalled = ring.head, ring.wqebb_signalled = ring.wqebb_head};
    ring.cqe_positions[ring.requested_cqes++ & ring.cq.mask] = end;
}

// Long WQEs can fill the SQ before the interval's packets have been sent, so both are watched.
template <typename Sender>
MLXQ_INLINE void signal_if_due(DirectTxRing& ring) {
    if (ring.unsignalled() >= ring.signal_interval ||
        ring.wqebb_head - ring.wqebb_signalled >= ring.usable_wqebbs / 2) {
        signal_last_wqe<Sender>(ring);
    }
}

MLXQ_INLINE bool may_be_plain(const TxRing& ring, const rte_mbuf& packet) {
    return packet.nb_segs == 1 &&
           (packet.ol_flags & ring.flag_mask & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) == 0;
}

// Posts or drops the first packet, and those after it that are not plain. Returns how many.
template <typename Sender>
[[gnu::noinline]] unsigned post_frames(typename Sender::Ring& ring, rte_mbuf* const* packets,
                                       unsigned offered) {
    unsigned count = 0;
    do {
        rte_mbuf* packet = packets[count];
        Frame frame(ring, *packet);
        const Outcome outcome =
            frame.is_sendable() ? Sender::post_frame(ring, *packet, frame) : Outcome::unsendable;
        if (outcome == Outcome::posted) [[likely]] {
            ring.fast_free &= packet->nb_segs == 1;
            ring.count_sent(frame.frames_on_wire(), frame.bytes_on_wire());
            ring.hold(&packet, 1);
            signal_if_due<Sender>(ring);
        } else if (outcome == Outcome::unsendable) {
            ring.drop(packet);
        } else {
            break;
        }
    } while (++count < offered && !may_be_plain(ring, *packets[count]));
    return count;
}

// The burst. `post_plain` is one of the Sender's ways to send a run of plain packets.
template <typename Sender, typename Cqe, auto post_plain>
uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
    auto& ring = *static_cast<typename Sender::Ring*>(queue);
    if (!ring.is_usable() || !poll_sends<Sender, Cqe>(ring)) {
        return 0;
    }
    if (is_time_to_free(ring, offered)) {
        reclaim_wqes<Sender>(ring);
        ring.free_completed();
    }
    ring.lkeys.drop_stale_lkey();

    const uint32_t first = ring.head;
    const unsigned wanted = std::min<unsigned>(offered, ring.room());
    unsigned count = 0;
    while (count < wanted) {
        rte_mbuf* const* next = packets + count;
        unsigned taken = may_be_plain(ring, **next) ? post_plain(ring, next, wanted - count) : 0;
        if (taken != 0) [[likely]] {
            ring.hold(next, taken);
            signal_if_due<Sender>(ring);
        } else if ((taken = post_frames<Sender>(ring, next, wanted - count)) == 0) {
            break;
        }
        count += taken;
    }

    if (ring.head != first) {
        if (ring.signal_each_call && ring.unsignalled() != 0) {
            signal_last_wqe<Sender>(ring);
        }
        Sender::ring_doorbell(ring);
        ring.counters(Count::doorbells).add(1);
    }
    return count;
}

// The rest of TxBursts, for control code.

template <typename Sender, typename Cqe>
bool reap(TxRing& ring) {
    const bool is_sound = poll_sends<Sender, Cqe>(static_cast<DirectTxRing&>(ring));
    reclaim_wqes<Sender>(static_cast<DirectTxRing&>(ring));
    return is_sound;
}

// A signalled NOP makes the card report on the packets before it, without sending a frame.
template <typename Sender>
bool signal_tail(TxRing& base) {
    auto& ring = static_cast<typename Sender::Ring&>(base);
    if (ring.unsignalled() == 0 || !Sender::post_nop(ring)) {
        return false;
    }
    signal_last_wqe<Sender>(ring);
    Sender::ring_doorbell(ring);
    ring.counters(Count::doorbells).add(1);
    return true;
}

template <typename Cqe>
MLXQ_RACY_QUERY unsigned count_in_flight(TxRing& base) {
    const auto& ring = static_cast<DirectTxRing&>(base);
    const Cq cq = ring.cq;
    uint32_t completed = ring.completed;
    for (uint32_t at = cq.index; at - cq.index <= cq.mask && cq.status<Cqe>(at) == CqeStatus::done;
         ++at) {
        completed = ring.cqe_positions[at & cq.mask].packets;
    }
    return std::min(ring.head - completed, ring.size());
}

template <typename Cqe>
void discard_cqes(TxRing& base) {
    auto& ring = static_cast<DirectTxRing&>(base);
    while (ring.cq.status<Cqe>(ring.cq.index) != CqeStatus::none) {
        ++ring.cq.index;
    }
    ring.cq.release();
    ring.rewind();
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::direct
