#include "ring.h"

#include <span>
#include <utility>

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

// As rte_pktmbuf_free_bulk, at about half its cost for the usual segment of a chain. A mempool's
// cache that overflows keeps only the last put. One large put leaves enough there for the next
// refill, where several small ones would send every mbuf through the mempool's ring.
void free_chains(std::span<rte_mbuf*> packets) {
    std::array<void*, RTE_MEMPOOL_CACHE_MAX_SIZE> pending;
    size_t count = 0;
    rte_mempool* pool = packets[0]->pool;
    for (rte_mbuf* next : packets) {
        do {
            rte_mbuf* segment = std::exchange(next, next->next);
            if (rte_mbuf_refcnt_read(segment) == 1 && RTE_MBUF_DIRECT(segment)) [[likely]] {
                segment->next = nullptr;
                segment->nb_segs = 1;
            } else if (rte_pktmbuf_prefree_seg(segment) == nullptr) {
                continue;
            }
            if (segment->pool != pool || count == pending.size()) [[unlikely]] {
                rte_mempool_put_bulk(pool, pending.data(), std::exchange(count, 0));
                pool = segment->pool;
            }
            pending[count++] = segment;
        } while (next != nullptr);
    }
    rte_mempool_put_bulk(pool, pending.data(), count);
}

}  // namespace

void TxRing::free_packets(unsigned count) {
    while (count != 0) {
        rte_mbuf** packets = mbufs + (tail & mask);
        const unsigned run = std::min(count, until_end(tail));
        const unsigned simple = fast_free ? run : count_simple(packets, run);
        if (simple != 0) {
            rte_mempool_put_bulk(packets[0]->pool, reinterpret_cast<void**>(packets), simple);
        }
        if (simple != run) {
            free_chains({packets + simple, run - simple});
        }
        tail += run;
        count -= run;
    }
}

void TxRing::hold_any(rte_mbuf* const* packets, unsigned count) {
    const unsigned first = std::min(count, until_end(head));
    std::copy_n(packets, first, mbufs + (head & mask));
    std::copy_n(packets + first, count - first, mbufs);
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
