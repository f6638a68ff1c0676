#include "ring.h"

#include <span>

namespace mlxq {
namespace {

// Counts the leading packets that are single, unshared mbufs of one pool. Those can go straight
// back into it.
unsigned count_simple(rte_mbuf* const* packets, unsigned count) {
    static_assert(offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, refcnt) + 2);
    constexpr uint32_t one_user_one_segment = 1 << 16 | 1;
    const rte_mempool* pool = packets[0]->pool;
    unsigned simple = 0;
#pragma GCC unroll 4
    for (; simple < count; ++simple) {
        const rte_mbuf* packet = packets[simple];
        if (load<uint32_t>(&packet->refcnt) != one_user_one_segment || !RTE_MBUF_DIRECT(packet) ||
            packet->pool != pool) {
            break;
        }
    }
    return simple;
}

void free_mbufs(rte_mbuf* const* packets, unsigned count, bool fast_free) {
    const unsigned simple = fast_free ? count : count_simple(packets, count);
    if (simple != 0) {
        rte_mempool_put_bulk(packets[0]->pool, reinterpret_cast<void* const*>(packets), simple);
    }
    if (simple != count) {
        rte_pktmbuf_free_bulk(const_cast<rte_mbuf**>(packets) + simple, count - simple);
    }
}

}  // namespace

void TxRing::free_packets(unsigned count) {
    while (count != 0) {
        rte_mbuf** packets = mbufs + (tail & mask);
        const unsigned run = std::min(count, until_end(tail));
        unsigned held = run;
        if (freed_early != 0) {
            held = freed_early == head - tail
                       ? 0
                       : std::remove(packets, packets + run, nullptr) - packets;
            freed_early -= run - held;
        }
        if (held != 0) {
            free_mbufs(packets, held, fast_free);
        }
        tail += run;
        count -= run;
    }
}

void TxRing::free_inlined(rte_mbuf* const* packets, unsigned count) {
    const unsigned first = std::min(count, until_end(head));
    std::fill_n(mbufs + (head & mask), first, nullptr);
    std::fill_n(mbufs, count - first, nullptr);
    head += count;
    freed_early += count;
    free_mbufs(packets, count, fast_free);
}

void TxRing::hold_or_free(rte_mbuf* const* packets, unsigned count, unsigned longest) {
    rte_mbuf* inlined[max_packets_per_wqe];
    unsigned freed = 0;
    for (rte_mbuf* packet : std::span(packets, count)) {
        const bool is_inlined = packet->data_len <= longest;
        mbufs[head++ & mask] = is_inlined ? nullptr : packet;
        inlined[freed] = packet;
        freed += is_inlined ? 1 : 0;
    }
    freed_early += freed;
    free_mbufs(inlined, freed, fast_free);
}

void TxRing::drop(rte_mbuf* packet) {
    rte_pktmbuf_free(packet);
    counters(Count::errors).add(1);
}

void TxRing::free_all() {
    free_packets(head - tail);
    head = tail = signalled = completed = 0;
}

}  // namespace mlxq
