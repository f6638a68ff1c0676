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
    SendPosition& sent = ring.completed;
    while (sent.blocks != ring.block_head && ((sent.blocks - failed) & ring.block_mask) != 0) {
        const SendPosition size = Sender::measure(ring, sent.blocks);
        sent = {sent.packets + size.packets, sent.blocks + size.blocks};
    }
    ring.counters(Count::lost).add(ring.head - sent.packets);
    ring.fail("syndrome", cqe[Cqe::syndrome_at], cqe[Cqe::syndrome_at - 1]);
}

// Advances `ring.completed`. False if the queue has failed.
template <typename Sender, typename Cqe>
MLXQ_INLINE bool poll_sends(TxRing& ring) {
    Entry entry = ring.cq.classify<Cqe>(ring.cq.index);
    while (entry == Entry::done) {
        ring.completed = ring.promised[ring.cq.index & ring.cq.mask];
        ring.counters(Count::completions).add(1);
        const bool expects_more = ++ring.cq.index != ring.promises;
        entry = expects_more ? ring.cq.classify<Cqe>(ring.cq.index) : Entry::none;
    }
    if (entry != Entry::none) [[unlikely]] {
        take_send_error<Sender, Cqe>(ring);
        return false;
    }
    return true;
}

template <typename Sender>
MLXQ_INLINE void reclaim_descriptors(TxRing& ring) {
    Sender::reclaim_blocks(ring, ring.completed.blocks);
    ring.cq.release();
}

template <typename Sender, typename Cqe>
bool reap(TxRing& ring) {
    const bool is_sound = poll_sends<Sender, Cqe>(ring);
    reclaim_descriptors<Sender>(ring);
    return is_sound;
}

// It changes nothing. Beside a burst on another thread its answer is rough, but within the ring.
template <typename Cqe>
unsigned count_in_flight(TxRing& ring) {
    const CompletionRing cq = ring.cq;
    uint32_t completed = ring.completed.packets;
    for (uint32_t at = cq.index; at - cq.index <= cq.mask && cq.classify<Cqe>(at) == Entry::done;
         ++at) {
        completed = ring.promised[at & cq.mask].packets;
    }
    return std::min(ring.head - completed, ring.size());
}

// Small bursts leave that to a later one, unless they need the room or send nothing.
MLXQ_INLINE bool is_time_to_free(const TxRing& ring, unsigned offered) {
    return ring.completed.packets - ring.tail >= ring.free_threshold ||
           ring.completed.blocks - ring.block_tail >= ring.free_threshold ||
           offered - 1 >= ring.room();
}

template <typename Sender>
MLXQ_INLINE void signal_last(TxRing& ring) {
    Sender::ask_for_completion(ring.last_descriptor);
    ring.signalled = {ring.head, ring.block_head};
    ring.promised[ring.promises++ & ring.cq.mask] = ring.signalled;
}

template <typename Sender>
MLXQ_INLINE void signal_if_due(TxRing& ring) {
    if (ring.unsignalled() >= ring.signal_interval ||
        ring.block_head - ring.signalled.blocks >= ring.usable_blocks / 2) {
        signal_last<Sender>(ring);
    }
}

MLXQ_INLINE bool may_be_plain(const TxRing& ring, const rte_mbuf& packet) {
    return packet.nb_segs == 1 &&
           (packet.ol_flags & ring.flag_mask & (RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) == 0;
}

// Posts or drops the first packet, and those after it that are not plain. Returns how many.
template <typename Sender>
[[gnu::noinline]] unsigned post_others(TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    unsigned count = 0;
    do {
        rte_mbuf* packet = packets[count];
        Frame frame(ring, *packet);
        const Outcome outcome =
            frame.is_sendable() ? Sender::post_frame(ring, *packet, frame) : Outcome::unsendable;
        if (outcome == Outcome::posted || outcome == Outcome::inlined_whole) [[likely]] {
            ring.fast_free &= packet->nb_segs == 1;
            ring.count_sent(frame.frames_on_wire(), frame.bytes_on_wire());
            if (outcome == Outcome::posted) {
                ring.hold(&packet, 1);
            } else {
                ring.free_inlined(packets + count, 1);
            }
            signal_if_due<Sender>(ring);
        } else if (outcome == Outcome::unsendable) {
            ring.drop(packet);
        } else {
            break;
        }
    } while (++count < offered && !may_be_plain(ring, *packets[count]));
    return count;
}

template <typename Sender, typename Cqe>
uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
    auto& ring = *static_cast<TxRing*>(queue);
    if (!ring.is_usable() || !poll_sends<Sender, Cqe>(ring)) {
        return 0;
    }
    if (is_time_to_free(ring, offered)) {
        reclaim_descriptors<Sender>(ring);
        ring.free_completed();
    }
    ring.lkeys.drop_stale_lkey();

    const uint32_t first = ring.head;
    const unsigned wanted = std::min<unsigned>(offered, ring.room());
    unsigned count = 0;
    while (count < wanted) {
        rte_mbuf* const* next = packets + count;
        unsigned taken =
            may_be_plain(ring, **next) ? Sender::post_plain(ring, next, wanted - count) : 0;
        if (taken != 0) [[likely]] {
            signal_if_due<Sender>(ring);
        } else if ((taken = post_others<Sender>(ring, next, wanted - count)) == 0) {
            break;
        }
        count += taken;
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
