// The verbs Tx burst, from top to bottom:
//
//   1. Reap completions through the provider's cached poll function, and free their mbufs in bulk.
//   2. Fill chained work requests four at a time, while the next four mbufs are prefetched.
//   3. Signal selectively: only one request in each interval asks for a completion.
//   4. Post the whole chain with one call, which rings the doorbell once.
#pragma once

#include <rte_prefetch.h>

#include <span>

#include "frame.h"
#include "plain_run.h"
#include "verbs_ring.h"

namespace mlxq::verbs {
inline namespace MLXQ_ISA {

// Step 1: reap.

// A request's wr_id is its packet's index in the ring, and its completion covers all before it.
inline bool poll_sends(VerbsTxRing& ring) {
    constexpr int batch = 16;
    ibv_wc completions[batch];
    int count = 0;
    do {
        count = ring.poll_cq(ring.cq, batch, completions);
        if (count < 0) [[unlikely]] {
            ring.counters(Count::lost).add(ring.head - ring.completed);
            ring.fail("poll error", -count, 0);
            return false;
        }
        for (const ibv_wc& completion : std::span(completions, count)) {
            if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
                ring.completed = completion.wr_id;
                ring.counters(Count::lost).add(ring.head - ring.completed);
                ring.fail("status", completion.status, completion.vendor_err);
                return false;
            }
            ring.completed = completion.wr_id + 1;
        }
        ring.counters(Count::completions).add(count);
    } while (count == batch);
    return true;
}

// The state is tested again because a query on another thread may have just failed the queue.
inline bool reap_locked(VerbsTxRing& ring) {
    return ring.state == State::running && (ring.completed == ring.head || poll_sends(ring));
}

// Step 2: fill.

// The first `length` of `ring.requests`. The ring's indices move only once they are posted.
struct Chain {
    unsigned length = 0;
    unsigned frames = 0;
    uint64_t bytes = 0;
};

// The card computes the IP and the transport checksum together, or neither.
inline unsigned send_flags(uint64_t offloads) {
    return (offloads & (RTE_MBUF_F_TX_IP_CKSUM | l4_checksum_flag)) != 0 ? IBV_SEND_IP_CSUM : 0;
}

// Prefetches the four mbufs after those at `at`, if the burst has that many.
MLXQ_INLINE void prefetch_next_four(rte_mbuf* const* packets, size_t at, size_t limit) {
    if (at + 8 <= limit) {
        repeat<4>([&](size_t index) { rte_prefetch0(packets[at + 4 + index]); });
    }
}

// Adds a run of plain packets, and returns how many.
MLXQ_INLINE unsigned add_plain(VerbsTxRing& ring, Chain& chain, rte_mbuf* const* packets,
                               size_t limit) {
    ibv_send_wr* requests = &ring.requests[chain.length];
    auto* sges = reinterpret_cast<uint8_t*>(&ring.sges[chain.length]);
    const uint64_t first_id = uint64_t{ring.head} + chain.length;
    PlainRun run(ring, *packets[0]);
    size_t count = 0;
    if (limit >= 4) {
        SegmentWriter writer(run.test());
        for (; count + 4 <= limit; count += 4) {
            prefetch_next_four(packets, count, limit);
            if (!writer.write_four<SegmentFormat::sge, ds_size>(sges + count * ds_size,
                                                                packets + count)) {
                break;
            }
            repeat<4>([&](size_t step) { requests[count + step].wr_id = first_id + count + step; });
        }
        chain.bytes += writer.bytes();
    }
    if (count != limit) {
        // The last few go one at a time, and so do those after a change of lkey.
        const auto write_one = [&](size_t index, Buffer buffer) {
            store_data_segment<SegmentFormat::sge>(sges + index * ds_size, buffer);
            requests[index].wr_id = first_id + index;
            return true;
        };
        count = run.for_each(packets, limit, write_one, count);
        chain.bytes += run.bytes();
    }
    if (const unsigned flags = send_flags(run.flags())) {
        for (unsigned index = 0; index < count; ++index) {
            ring.alter(chain.length + index).send_flags = flags;
        }
    }
    chain.length += count;
    chain.frames += count;
    return count;
}

// libmlx5 has two faults with TSO, and a request that could meet one must begin a chain.
// verbs_tso.h describes the first. The second is on a ConnectX-4, where it inlines 18 bytes of a
// send: if that uses up an SGE, it also skips the first SGE of a TSO request that follows in the
// same call.
inline bool tso_may_follow(const VerbsTxRing& ring, unsigned requests, unsigned header) {
    return requests == 0 || (!ring.ring_end.could_cross(header, requests) &&
                             ring.requests[requests - 1].sg_list[0].length != min_send_length);
}

// Adds any other packet. Returns false if it cannot be sent, or must begin a chain.
inline bool add_frame(VerbsTxRing& ring, Chain& chain, const rte_mbuf& packet) {
    const Request wanted(ring, packet);
    if (!wanted.fits(packet)) {
        return false;
    }
    Frame frame(packet, wanted);
    const size_t index = chain.length;
    const bool is_tso = frame.mss() != 0;
    const unsigned header_length = frame.header_length();
    if (is_tso && !tso_may_follow(ring, index, header_length)) {
        return false;
    }
    ibv_sge* list = &ring.gather_lists[index * ring.max_sges()];  // The first is for a header.
    uint8_t* header =
        is_tso ? &ring.tso_headers[index * max_tso_header] : ring.scratch_of(ring.head + index);
    if (header_length != 0) {
        frame.copy_header(header);
    }
    auto* sges = reinterpret_cast<uint8_t*>(list + 1);
    const uint8_t* end = frame.write_segments<SegmentFormat::sge>(
        ring.lkeys, sges, sges + size_t{ring.max_segments} * ds_size);
    if (end == nullptr) {
        return false;
    }
    ibv_send_wr& request = ring.alter(index);
    request.wr_id = ring.head + index;
    request.sg_list = list + 1;
    request.num_sge = (end - sges) / ds_size;
    request.send_flags = send_flags(wanted.flags);
    if (is_tso) {
        request.opcode = IBV_WR_TSO;
        request.tso = {header, static_cast<uint16_t>(header_length), frame.mss()};
        if (ring.ring_end.could_cross(header_length, 0) &&
            !ring.ring_end.post_first_segments(ring.qp, packet, request)) {
            ring.restore(index);
            ring.altered.pop_back();
            return false;
        }
    } else if (header_length != 0) {
        *--request.sg_list = {reinterpret_cast<uintptr_t>(header), header_length,
                              ring.scratch_lkey};
        ++request.num_sge;
    }
    ring.fast_free = ring.fast_free && packet.nb_segs == 1;
    chain = {chain.length + 1, chain.frames + frame.frames_on_wire(),
             chain.bytes + frame.bytes_on_wire()};
    return true;
}

MLXQ_INLINE Chain fill_chain(VerbsTxRing& ring, rte_mbuf* const* packets, unsigned count) {
    Chain chain;
    while (chain.length < count &&
           (add_plain(ring, chain, packets + chain.length, count - chain.length) != 0 ||
            add_frame(ring, chain, *packets[chain.length]))) {
    }
    return chain;
}

// Step 3: signal.

MLXQ_INLINE void signal_and_end_chain(VerbsTxRing& ring, const Chain& chain) {
    const unsigned interval = ring.signal_interval;
    const unsigned first_signal = interval - std::min(interval, ring.unsignalled() + 1);
    for (unsigned index = first_signal; index < chain.length; index += interval) {
        ring.alter(index).send_flags |= IBV_SEND_SIGNALED;
    }
    ibv_send_wr& last = ring.alter(chain.length - 1);
    last.send_flags |= ring.signal_each_call ? IBV_SEND_SIGNALED : 0;
    last.next = nullptr;
}

// Step 4: post.

// Shortens the chain to what the provider took, and returns 0 or its errno for the next request.
MLXQ_INLINE int post_chain(VerbsTxRing& ring, Chain& chain, rte_mbuf* const* packets) {
    ibv_send_wr* requests = ring.requests.data();
    ibv_send_wr* refused = nullptr;
    const int refusal = ring.post_send(ring.qp, requests, &refused);
    while (unlikely(refusal != 0) && requests + chain.length != refused) {
        const rte_mbuf& packet = *packets[--chain.length];
        const Frame frame(packet, Request(ring, packet));
        chain.frames -= frame.frames_on_wire();
        chain.bytes -= frame.bytes_on_wire();
    }
    for (const uint16_t index : ring.altered) {
        if (index < chain.length && (requests[index].send_flags & IBV_SEND_SIGNALED) != 0 &&
            static_cast<int32_t>(ring.head + index + 1 - ring.signalled) > 0) {
            ring.signalled = ring.head + index + 1;
        }
        ring.restore(index);
    }
    ring.altered.clear();
    ring.hold(packets, chain.length);
    ring.count_sent(chain.frames, chain.bytes);
    ring.counters(Count::doorbells).add(chain.length != 0 ? 1 : 0);
    return refusal;
}

// The burst. Its loop runs once, unless a packet is refused, a TSO request must begin a chain, or
// the burst is longer than `longest_chain`.

inline uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
    auto& ring = *static_cast<VerbsTxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const std::scoped_lock lock(ring.lock);
    if (!reap_locked(ring)) {
        return 0;
    }
    ring.free_completed();
    ring.lkeys.drop_stale_lkey();

    const unsigned wanted = std::min<unsigned>(offered, ring.capacity - (ring.head - ring.tail));
    unsigned count = 0;
    while (count < wanted) {
        Chain chain = fill_chain(ring, packets + count, std::min(wanted - count, longest_chain));
        int refusal = EINVAL;
        if (chain.length != 0) {
            signal_and_end_chain(ring, chain);
            refusal = post_chain(ring, chain, packets + count);
            count += chain.length;
        }
        if (refusal == ENOMEM) {
            break;  // The provider's SQ is full. The caller keeps the rest.
        }
        if (refusal != 0) {
            ring.drop(packets[count++]);
        }
    }
    return count;
}

// The rest of TxBursts, for control code.

inline bool reap(TxRing& base) {
    auto& ring = static_cast<VerbsTxRing&>(base);
    const std::scoped_lock lock(ring.lock);
    return reap_locked(ring);
}

inline unsigned count_in_flight(TxRing& base) {
    auto& ring = static_cast<VerbsTxRing&>(base);
    const std::scoped_lock lock(ring.lock);
    return reap_locked(ring) ? ring.head - ring.completed : 0;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::verbs
