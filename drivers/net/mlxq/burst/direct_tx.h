// The direct send burst. `Sender` writes one family's descriptors, and `Cqe` reads its completions.
#pragma once

#include "frame.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

// The packets before the failed descriptor have left. The rest are lost.
template <typename Sender, typename Cqe>
[[gnu::cold, gnu::noinline]] void take_send_error(TxRing& ring) {
    const uint8_t* cqe = ring.cq.entry<Cqe>(ring.cq.index);
    const uint16_t failed = load_be16(cqe + Cqe::descriptor_at);
    for (uint32_t at = ring.block_tail;
         at != ring.block_head && ((at - failed) & ring.block_mask) != 0;) {
        const SendPosition size = Sender::measure(ring, at);
        at += size.blocks;
        ring.completed += size.packets;
    }
    ring.counters(Count::lost).add(ring.head - ring.completed);
    ring.fail("syndrome", cqe[Cqe::syndrome_at], cqe[Cqe::syndrome_at - 1]);
}

// Advances `ring.completed`. False if the queue has failed.
template <typename Sender, typename Cqe>
MLXQ_INLINE bool reap(TxRing& ring) {
    const uint32_t first = ring.cq.index;
    Entry entry = ring.cq.classify<Cqe>(first);
    while (entry == Entry::done) {
        const bool expects_more = ++ring.cq.index != ring.promises;
        entry = expects_more ? ring.cq.classify<Cqe>(ring.cq.index) : Entry::none;
    }
    if (ring.cq.index != first) {
        const SendPosition done = ring.promised[(ring.cq.index - 1) & ring.cq.mask];
        Sender::reclaim_blocks(ring, done.blocks);
        ring.completed = done.packets;
        ring.cq.release();
        ring.counters(Count::completions).add(ring.cq.index - first);
    }
    if (entry != Entry::none) [[unlikely]] {
        take_send_error<Sender, Cqe>(ring);
        return false;
    }
    return true;
}

template <typename Sender>
MLXQ_INLINE void signal_last(TxRing& ring) {
    Sender::ask_for_completion(ring.last_descriptor);
    ring.signalled = {ring.head, ring.block_head};
    ring.promised[ring.promises++ & ring.cq.mask] = ring.signalled;
}

MLXQ_INLINE bool is_signal_due(const TxRing& ring) {
    return ring.unsignalled() >= ring.signal_interval ||
           ring.block_head - ring.signalled.blocks >= ring.usable_blocks / 2;
}

template <typename Sender>
[[gnu::noinline]] Outcome post_other(TxRing& ring, rte_mbuf* packet) {
    Frame frame(ring, *packet);
    const Outcome outcome =
        frame.is_sendable() ? Sender::post_frame(ring, *packet, frame) : Outcome::unsendable;
    if (outcome == Outcome::posted) {
        ring.fast_free = ring.fast_free && packet->nb_segs == 1;
        ring.hold(&packet, 1);
        ring.count_sent(frame.frames_on_wire(), frame.bytes_on_wire());
    } else if (outcome == Outcome::unsendable) {
        ring.drop(packet);
    }
    return outcome;
}

MLXQ_INLINE bool may_be_plain(const TxRing& ring, const rte_mbuf& packet) {
    return packet.nb_segs == 1 &&
           (packet.ol_flags & ring.flag_mask & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) == 0;
}

template <typename Sender, typename Cqe>
uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
    auto& ring = *static_cast<TxRing*>(queue);
    if (!ring.is_usable() || !reap<Sender, Cqe>(ring)) {
        return 0;
    }
    ring.free_completed();
    ring.keys.drop_stale_keys();

    const uint32_t first = ring.head;
    const unsigned wanted = std::min<unsigned>(offered, ring.room());
    unsigned count = 0;
    while (count < wanted) {
        const unsigned plain = may_be_plain(ring, *packets[count])
                                   ? Sender::post_plain(ring, packets + count, wanted - count)
                                   : 0;
        if (plain != 0) [[likely]] {
            ring.hold(packets + count, plain);
            count += plain;
        } else if (post_other<Sender>(ring, packets[count]) != Outcome::ring_full) {
            ++count;
        } else {
            break;
        }
        if (is_signal_due(ring)) {
            signal_last<Sender>(ring);
        }
    }

    if (ring.head != first) {
        if (ring.signal_each_call && ring.unsignalled() != 0) {
            signal_last<Sender>(ring);
        }
        Sender::ring_doorbell(ring);
        ring.counters(Count::doorbells).add(1);
    }
    return count;
}

// Makes the card report on an unsignalled tail, without sending a frame. True if it will.
template <typename Sender>
bool signal_tail(TxRing& ring) {
    if (ring.unsignalled() == 0 || !Sender::post_no_op(ring)) {
        return false;
    }
    signal_last<Sender>(ring);
    Sender::ring_doorbell(ring);
    ring.counters(Count::doorbells).add(1);
    return true;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
