// The verbs Rx burst, from top to bottom:
//
//   1. Poll a batch of work completions, through the provider's cached poll function.
//   2. Fill their mbufs four at a time, while the next four are prefetched.
//   3. Once enough WQEs are empty, give them new mbufs and post them as one chain.
#pragma once

#include <rte_prefetch.h>

#include <utility>

#include "refill.h"
#include "slow_offloads.h"
#include "verbs_ring.h"

namespace mlxq::verbs {
inline namespace MLXQ_ISA {

// Step 1: poll.

// ibv_wc has no field for a flow tag or a timestamp. With this bit in wc_flags, imm_data holds the
// first and wr_id the second.
constexpr unsigned has_tag_and_timestamp = 1U << 30;

// Only the extended interface gives those two, and it costs several calls for each CQE.
[[gnu::noinline]] inline int poll_extended(ibv_cq_ex* cq, uint8_t offloads, int limit,
                                           ibv_wc* into) {
    ibv_poll_cq_attr attributes{};
    if (const int result = ibv_start_poll(cq, &attributes); result != 0) {
        return result == ENOENT ? 0 : -result;
    }
    int count = 0;
    do {
        ibv_wc& completion = into[count++];
        completion.status = cq->status;
        if (cq->status != IBV_WC_SUCCESS) {
            completion.vendor_err = ibv_wc_read_vendor_err(cq);
            continue;
        }
        completion.byte_len = ibv_wc_read_byte_len(cq);
        completion.wc_flags = has_tag_and_timestamp;
        completion.imm_data = (offloads & SlowOffloads::mark) != 0 ? ibv_wc_read_flow_tag(cq) : 0;
        completion.wr_id =
            (offloads & SlowOffloads::timestamp) != 0 ? ibv_wc_read_completion_ts(cq) : 0;
    } while (count < limit && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return count;
}

// Returns whether the CQ may hold more.
MLXQ_INLINE bool poll_batch(VerbsRxRing& ring, unsigned wanted) {
    const int limit = std::min({wanted, ring.poll_batch, ring.size() - ring.polled});
    ibv_wc* into = ring.completions.data() + ring.polled;
    const uint8_t offloads = ring.slow_offloads.get();
    const int count =
        (offloads & (SlowOffloads::mark | SlowOffloads::timestamp)) == 0
            ? ring.poll_cq(ring.cq, limit, into)
            : poll_extended(reinterpret_cast<ibv_cq_ex*>(ring.cq), offloads, limit, into);
    if (count < 0) [[unlikely]] {
        ring.fail("poll error", -count, 0);
        return false;
    }
    ring.polled += count;
    ring.counters(Count::completions).add(count);
    return count == limit;
}

// Step 2: fill mbufs.

[[gnu::noinline]] inline void add_slow_offloads(RxRing& ring, const ibv_wc* completions,
                                                rte_mbuf** packets, unsigned count) {
    for (unsigned index = 0; index < count; ++index) {
        if ((completions[index].wc_flags & has_tag_and_timestamp) != 0) {
            set_mark(*packets[index], completions[index].imm_data);
            if ((ring.slow_offloads.get() & SlowOffloads::timestamp) != 0) {
                set_timestamp(ring, *packets[index], completions[index].wr_id);
            }
        }
    }
    trim_crc_and_chain(ring, packets, count);
}

// Takes the packets of the polled completions, up to the first error.
MLXQ_INLINE unsigned take_packets(VerbsRxRing& ring, rte_mbuf** packets, unsigned wanted,
                                  uint64_t& bytes) {
    const ibv_wc* completions = ring.completions.data() + ring.next;
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    const RearmData rearm = ring.rearm;
    const size_t limit = std::min({wanted, ring.polled - ring.next, ring.until_end(ring.tail)});
    const auto error = [&](size_t index) -> unsigned { return completions[index].status; };
    const auto fill = [&](size_t index) {
        rte_mbuf* mbuf = mbufs[index];
        const uint64_t length = completions[index].byte_len;
        store(&mbuf->rearm_data, rearm);
        mbuf->packet_type = RTE_PTYPE_UNKNOWN;
        mbuf->pkt_len = length;
        store(&mbuf->data_len, length);  // This clears vlan_tci and the hash too.
        bytes += length;
    };
    size_t count = 0;
    for (; count + 4 <= limit &&
           (error(count) | error(count + 1) | error(count + 2) | error(count + 3)) == 0;
         count += 4) {
        // The array of mbufs has slack after its end, and a prefetch of any address is harmless.
        repeat<4>([&](size_t step) { rte_prefetch0(mbufs[count + 4 + step]); });
        repeat<4>([&](size_t step) { fill(count + step); });
        copy_pointers<4>(packets + count, mbufs + count);
    }
    for (; count < limit && error(count) == 0; ++count) {
        fill(count);
        packets[count] = mbufs[count];
    }
    if (ring.slow_offloads.get() != 0) [[unlikely]] {
        add_slow_offloads(ring, completions, packets, count);
    }
    ring.next += count;
    ring.tail += count;
    return count;
}

// Returns whether the queue carries on.
[[gnu::cold]] inline bool take_error(VerbsRxRing& ring) {
    const ibv_wc& completion = ring.completions[ring.next++];
    if (completion.status == IBV_WC_LOC_LEN_ERR) {
        ring.drop_frame();
        return true;
    }
    ring.counters(Count::errors).add(completion.status == IBV_WC_WR_FLUSH_ERR ? 0 : 1);
    ring.fail("status", completion.status, completion.vendor_err);
    return false;
}

// Step 3: repost.

// Cuts the last `count` requests before `ring.head` out of their circle, and posts them.
inline bool post_chain(VerbsRxRing& ring, unsigned count) {
    ibv_recv_wr& last = ring.requests[(ring.head - 1) & ring.mask];
    ibv_recv_wr* after = std::exchange(last.next, nullptr);
    ibv_recv_wr* refused = nullptr;
    const int result =
        ring.post_recv(ring.wq, &ring.requests[(ring.head - count) & ring.mask], &refused);
    last.next = after;
    ring.counters(Count::doorbells).add(1);
    if (result != 0) [[unlikely]] {
        ring.fail("post error", result, 0);
    }
    return result == 0;
}

[[gnu::noinline]] inline void repost(VerbsRxRing& ring) {
    if (const unsigned count = refill<SegmentFormat::sge>(ring, ring.empty_wqes())) {
        post_chain(ring, count);
    }
}

// The burst.

inline uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<VerbsRxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const std::scoped_lock lock(ring.lock);
    unsigned count = 0;
    uint64_t bytes = 0;
    for (bool more = true; count < wanted;) {
        if (ring.next == ring.polled) {
            ring.next = ring.polled = 0;
            more = more && poll_batch(ring, wanted - count);
            if (ring.polled == 0) {
                break;
            }
        }
        const unsigned taken = take_packets(ring, packets + count, wanted - count, bytes);
        if (taken == 0 && !take_error(ring)) {
            break;
        }
        count += taken;
    }
    if (ring.empty_wqes() >= ring.refill_threshold && ring.state == State::running) {
        repost(ring);
    }
    return count == 0 ? 0 : deliver(ring, packets, count, bytes);
}

// The rest of RxBursts, for control code.

inline bool post_first(RxRing& ring) {
    return ring.head == 0 || post_chain(static_cast<VerbsRxRing&>(ring), ring.head);
}

// The completions that it polls are kept for the next burst.
inline unsigned count_waiting(RxRing& base) {
    auto& ring = static_cast<VerbsRxRing&>(base);
    const std::scoped_lock lock(ring.lock);
    if (ring.state != State::running) {
        return 0;  // A burst has failed the queue meanwhile, and may be resetting it.
    }
    const auto first = ring.completions.begin();
    std::copy(first + ring.next, first + ring.polled, first);
    ring.polled -= std::exchange(ring.next, 0);
    while (ring.polled < ring.size() && poll_batch(ring, ring.size())) {
    }
    return std::count_if(first, first + ring.polled, [](const ibv_wc& completion) {
        return completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_LOC_LEN_ERR;
    });
}

// The provider itself clears a reset queue's CQEs out of its CQ.
inline void discard_cqes(RxRing& base) {
    auto& ring = static_cast<VerbsRxRing&>(base);
    ring.next = ring.polled = 0;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::verbs
