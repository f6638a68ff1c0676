// The direct Tx burst, for either family. `Sender` is mlx4::Sender or mlx5::Sender, which writes
// the WQEs, and `Cqe` is that family's CQE format. A burst
//
//   1. reads CQEs, and frees in bulk the mbufs that they cover;
//   2. writes WQEs for a run of packets at a time: of plain ones, or of others, each as a Frame;
//   3. signals a WQE after every `signal_interval` packets, and its last after `closing_signal`;
//   4. rings the doorbell once.
#pragma once

#include "direct_ring.h"
#include "frame.h"
#include "plain_run.h"
#include "software_parser.h"

namespace mlxq::direct {
inline namespace MLXQ_ISA {

// The packets before the WQE that failed have left. The rest are lost.
template <typename Sender, typename Cqe>
[[gnu::cold, gnu::noinline]] void take_send_error(DirectTxRing& ring) {
    const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index);
    const uint16_t failed = load_be16(cqe + Cqe::wqe_index_at);
    bool has_failed = false;
    for (uint32_t at = ring.wqebb_completed; at != ring.wqebb_head;) {
        const SendPosition size = Sender::measure_wqe(ring, at);
        has_failed = has_failed || ((at - failed) & ring.wqebb_mask) == 0;
        ring.counters(Count::lost).add(has_failed ? size.packets : 0);
        at += size.wqebbs;
    }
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

// Packets that were inlined whole need no CQE of their own. Unless an earlier packet still lacks
// one, the last `count` can be freed now, or with those of the last CQE that was asked for.
MLXQ_INLINE void skip_signal(DirectTxRing& ring, unsigned count) {
    if (ring.unsignalled() == count) {
        uint32_t& covered =
            ring.cq.index == ring.requested_cqes
                ? ring.completed
                : ring.cqe_positions[(ring.requested_cqes - 1) & ring.cq.mask].packets;
        covered = ring.signalled = ring.head;
    }
}

template <typename Sender>
MLXQ_INLINE bool may_be_plain(const TxRing& ring, const rte_mbuf& packet) {
    const uint64_t flags = packet.ol_flags & ring.flag_mask;
    return packet.nb_segs == 1 &&
           (likely((flags & (Sender::frame_flags | RTE_MBUF_F_TX_TUNNEL_MASK)) == 0) ||
            ((flags & Sender::frame_flags) == 0 && !ring.needs_parser(flags)));
}

template <typename Sender>
MLXQ_INLINE Posted post_frames_of(const Request& request, typename Sender::Ring& ring,
                                  rte_mbuf* const* packets, size_t limit) {
    const auto offloads = Sender::offloads_of(ring, request.flags);
    const bool excludes_plain = request.mss != 0 || (request.flags & Sender::frame_flags) != 0;
    size_t count = 0;
    unsigned frames = 0;
    uint64_t bytes = 0;
    Outcome outcome{};
    do {
        const rte_mbuf& packet = *packets[count];
        Frame frame(packet, request);
        outcome = Sender::post_frame(ring, packet, frame, offloads, count);
        if (outcome != Outcome::posted) [[unlikely]] {
            break;
        }
        if (packet.nb_segs != 1) {
            ring.fast_free = false;
        }
        frames += frame.frames_on_wire();
        bytes += frame.bytes_on_wire();
    } while (++count != limit && request.serves(*packets[count]) &&
             (excludes_plain || packets[count]->nb_segs != 1));
    ring.count_sent(frames, bytes);
    return {static_cast<uint32_t>(count), outcome};
}

// Posts the first packet, and those after it that make the same request and are not plain. If it
// posts none, the outcome says why.
template <typename Sender>
MLXQ_LOOP Posted post_frames(typename Sender::Ring& ring, rte_mbuf* const* packets,
                             unsigned offered) {
    const Request request(ring, **packets);
    if (!request.fits(**packets)) [[unlikely]] {
        return {0, Outcome::unsendable};
    }
    const unsigned limit = std::min(offered, ring.until_signal());
    // The compiler leaves out of each copy what its packets cannot need.
    if (request.mss != 0 && request.tag_size == 0) {  // NOLINT(bugprone-branch-clone)
        return post_frames_of<Sender>(request, ring, packets, limit);
    }
    return post_frames_of<Sender>(request, ring, packets, limit);
}

// Posts a run of packets that make the same request of mlx5's software parser, in the usual ways.
template <typename Sender, auto post_plain>
[[gnu::noinline]] Posted post_parsed(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const rte_mbuf& first = **packets;
    const Request request(ring, first);
    const std::optional<uint64_t> hints = mlx5::parser_hints(first, request);
    if (!hints) {
        return {0, Outcome::unsendable};
    }
    ring.parser_hints = *hints;
    Posted run;
    if ((request.flags & RTE_MBUF_F_TX_TCP_SEG) == 0 && first.nb_segs == 1) {
        const unsigned limit = std::min(offered, ring.signal_interval);
        unsigned alike = 1;
        while (alike < limit && packets[alike]->ol_flags == first.ol_flags &&
               packets[alike]->tx_offload == first.tx_offload) {
            ++alike;
        }
        run = post_plain(ring, packets, alike);
    }
    const bool is_gtp_tso =
        request.mss != 0 && (request.flags & RTE_MBUF_F_TX_TUNNEL_MASK) == RTE_MBUF_F_TX_TUNNEL_GTP;
    if (is_gtp_tso && first.pkt_len > request.tso_header + request.mss) {
        run = mlx5::post_gtp_tso(ring, first, request);
    } else if (run.packets == 0) {
        run = post_frames<Sender>(ring, packets, is_gtp_tso ? 1 : offered);
    }
    ring.parser_hints = 0;
    return run;
}

// Posts a run of packets that are not plain.
template <typename Sender, auto post_plain>
MLXQ_INLINE Posted post_others(typename Sender::Ring& ring, rte_mbuf* const* packets,
                               unsigned offered) {
    if constexpr (std::is_same_v<typename Sender::Ring, Mlx5TxRing>) {
        if (ring.needs_parser((*packets)->ol_flags)) [[unlikely]] {
            return post_parsed<Sender, post_plain>(ring, packets, offered);
        }
    }
    return post_frames<Sender>(ring, packets, offered);
}

// A lone plain packet, as a lightly loaded queue mostly gets, skips the set-up of a run.
template <typename Sender>
MLXQ_INLINE bool post_lone(typename Sender::Ring& ring, const rte_mbuf& packet) {
    constexpr uint64_t excluded =
        RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN | RTE_MBUF_F_TX_TUNNEL_MASK;
    const PlainTest test = PlainRun(ring, packet, excluded).test();
    const Buffer buffer = test.buffer_of(packet);
    if (!Sender::can_point_at_all(ring) || ring.free_wqebbs() == 0 ||
        !test.passes(packet, buffer)) {
        return false;
    }
    Sender::post_buffer(ring, buffer, test.flags);
    ring.count_sent(1, buffer.length);
    return true;
}

// Posts or drops as many packets as there is room for, and returns how many.
template <typename Sender, auto post_plain>
MLXQ_INLINE unsigned post_runs(typename Sender::Ring& ring, rte_mbuf* const* packets,
                               unsigned wanted) {
    unsigned count = 0;
    do {
        rte_mbuf* const* next = packets + count;
        Posted run =
            may_be_plain<Sender>(ring, **next) ? post_plain(ring, next, wanted - count) : Posted{};
        if (run.packets == 0) [[unlikely]] {
            run = post_others<Sender, post_plain>(ring, next, wanted - count);
        }
        if (run.packets != 0) [[likely]] {
            ring.hold(next, run.packets);
            if (run.outcome == Outcome::inlined) {
                skip_signal(ring, run.packets);
            }
            signal_if_due<Sender>(ring);
            count += run.packets;
        } else if (run.outcome == Outcome::unsendable) {
            ring.drop(packets[count++]);
        } else {
            break;
        }
    } while (count != wanted);
    return count;
}

// The burst. `post_plain` is one of the Sender's ways to send a run of plain packets.
template <typename Sender, typename Cqe, auto post_plain>
MLXQ_LOOP uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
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
    unsigned count = std::min<unsigned>(offered, ring.room());
    if (count == 1 && post_lone<Sender>(ring, **packets)) {
        ring.hold(packets, 1);
        signal_if_due<Sender>(ring);
    } else if (count != 0) {
        count = post_runs<Sender, post_plain>(ring, packets, count);
    }

    if (ring.head != first) {
        if (ring.unsignalled() >= ring.closing_signal) {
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
