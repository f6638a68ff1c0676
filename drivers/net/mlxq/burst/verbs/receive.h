// The verbs receive burst.
#pragma once

#include <utility>

#include "burst/rx_extras.h"
#include "burst/rx_refill.h"
#include "rx.h"

namespace mlxq::verbs {
inline namespace MLXQ_VARIANT {

// In wc_flags: the completion's imm_data is a flow tag, and its wr_id a timestamp.
constexpr unsigned has_extras = 1U << 30;

// poll_cq gives neither of those.
[[gnu::noinline]] inline int poll_extended(ibv_cq_ex* cq, uint8_t extras, int limit, ibv_wc* into) {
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
        completion.wc_flags = has_extras;
        completion.imm_data = (extras & extra::mark) != 0 ? ibv_wc_read_flow_tag(cq) : 0;
        completion.wr_id = (extras & extra::timestamp) != 0 ? ibv_wc_read_completion_ts(cq) : 0;
    } while (count < limit && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return count;
}

// Returns whether the queue may hold more.
MLXQ_INLINE bool fetch(RxRing& ring, unsigned wanted) {
    VerbsRx& path = *ring.verbs;
    const int limit = std::min({wanted, path.poll_batch, ring.size() - path.fetched});
    ibv_wc* into = path.completions.data() + path.fetched;
    const uint8_t extras = ring.extras.get();
    const int count = (extras & (extra::mark | extra::timestamp)) == 0
                          ? path.poll_cq(path.cq, limit, into)
                          : poll_extended(path.extended, extras, limit, into);
    if (count < 0) [[unlikely]] {
        ring.fail("poll error", -count, 0);
        return false;
    }
    path.fetched += count;
    ring.counters(Count::completions).add(count);
    return count == limit;
}

[[gnu::noinline]] inline void add_extras(RxRing& ring, const ibv_wc* completions,
                                         rte_mbuf** packets, unsigned count) {
    for (unsigned index = 0; index < count; ++index) {
        if ((completions[index].wc_flags & has_extras) != 0) {
            set_mark(*packets[index], completions[index].imm_data);
            if ((ring.extras.get() & extra::timestamp) != 0) {
                set_timestamp(ring, *packets[index], completions[index].wr_id);
            }
        }
    }
    shape_packets(ring, packets, count);
}

// Takes fetched completions up to the first error.
MLXQ_INLINE unsigned take_packets(RxRing& ring, rte_mbuf** packets, unsigned wanted,
                                  uint64_t& bytes) {
    VerbsRx& path = *ring.verbs;
    const ibv_wc* completions = path.completions.data() + path.next;
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    const FreshFields fresh = ring.fresh;
    const size_t limit = std::min({wanted, path.fetched - path.next, ring.until_end(ring.tail)});
    const auto is_good = [&](size_t index) { return completions[index].status == IBV_WC_SUCCESS; };
    const auto take = [&](size_t index) {
        rte_mbuf* mbuf = mbufs[index];
        const uint64_t length = completions[index].byte_len;
        store(&mbuf->rearm_data, fresh);
        mbuf->packet_type = RTE_PTYPE_UNKNOWN;
        mbuf->pkt_len = length;
        store(&mbuf->data_len, length);  // With no VLAN tag or hash.
        bytes += length;
    };
    size_t count = 0;
    for (; count + 4 <= limit && is_good(count) && is_good(count + 1) && is_good(count + 2) &&
           is_good(count + 3);
         count += 4) {
        repeat<4>([&](size_t step) { take(count + step); });
        copy_pointers<4>(packets + count, mbufs + count);
    }
    for (; count < limit && is_good(count); ++count) {
        take(count);
        packets[count] = mbufs[count];
    }
    if (ring.extras.get() != 0) [[unlikely]] {
        add_extras(ring, completions, packets, count);
    }
    path.next += count;
    ring.tail += count;
    return count;
}

// Returns whether the queue carries on.
[[gnu::cold]] inline bool take_error(RxRing& ring) {
    const ibv_wc& completion = ring.verbs->completions[ring.verbs->next++];
    if (completion.status == IBV_WC_LOC_LEN_ERR) {
        ring.drop_frame();
        return true;
    }
    ring.counters(Count::errors).add(completion.status == IBV_WC_WR_FLUSH_ERR ? 0 : 1);
    ring.fail("status", completion.status, completion.vendor_err);
    return false;
}

// Posts the last `count` descriptors before `ring.head` as one chain. False if it failed.
inline bool post_chain(RxRing& ring, unsigned count) {
    VerbsRx& path = *ring.verbs;
    ibv_recv_wr& last = path.requests[(ring.head - 1) & ring.mask];
    ibv_recv_wr* after = std::exchange(last.next, nullptr);
    ibv_recv_wr* refused = nullptr;
    const int result =
        path.post_recv(path.wq, &path.requests[(ring.head - count) & ring.mask], &refused);
    last.next = after;
    ring.counters(Count::doorbells).add(1);
    if (result != 0) [[unlikely]] {
        ring.fail("post error", result, 0);
    }
    return result == 0;
}

[[gnu::noinline]] inline void repost(RxRing& ring) {
    if (const unsigned count = refill<Layout::verbs>(ring)) {
        post_chain(ring, count);
    }
}

inline uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<RxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    VerbsRx& path = *ring.verbs;
    const std::scoped_lock lock(path.lock);
    unsigned count = 0;
    uint64_t bytes = 0;
    for (bool more = true; count < wanted;) {
        if (path.next == path.fetched) {
            path.next = path.fetched = 0;
            more = more && fetch(ring, wanted - count);
            if (path.fetched == 0) {
                break;
            }
        }
        const unsigned taken = take_packets(ring, packets + count, wanted - count, bytes);
        if (taken == 0 && !take_error(ring)) {
            break;
        }
        count += taken;
    }
    if (ring.vacancies() >= ring.refill_threshold && ring.state == State::running) {
        repost(ring);
    }
    return count == 0 ? 0 : deliver(ring, packets, count, bytes);
}

inline bool post_first(RxRing& ring) {
    return ring.head == 0 || post_chain(ring, ring.head);
}

// The completions that it takes are kept for the next burst.
inline unsigned count_waiting(RxRing& ring) {
    VerbsRx& path = *ring.verbs;
    const std::scoped_lock lock(path.lock);
    if (ring.state != State::running) {
        return 0;  // A burst has failed the queue meanwhile, and may be resetting it.
    }
    const auto first = path.completions.begin();
    std::copy(first + path.next, first + path.fetched, first);
    path.fetched -= std::exchange(path.next, 0);
    while (path.fetched < ring.size() && fetch(ring, ring.size())) {
    }
    return std::count_if(first, first + path.fetched, [](const ibv_wc& completion) {
        return completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_LOC_LEN_ERR;
    });
}

// The provider itself clears a reset queue's completions out.
inline void discard_completions(Ring& ring) {
    if (ring.direction == Direction::rx) {
        VerbsRx& path = *static_cast<RxRing&>(ring).verbs;
        path.next = path.fetched = 0;
    }
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::verbs
