#include "refill.h"

#include <span>

namespace mlxq {
namespace {

constexpr unsigned mbufs_at_once = 256;

uintptr_t buffer_of(const rte_mbuf* mbuf) {
    return reinterpret_cast<uintptr_t>(mbuf->buf_addr);
}

MLXQ_INLINE unsigned buffers_missing(const RxRing& ring, uint32_t index) {
    rte_mbuf* const* more = ring.more_mbufs_of(index);
    const size_t most = (1U << ring.log_segments) - 1;
    size_t taken = 0;
    while (taken != most && more[taken] == nullptr) {
        ++taken;
    }
    return 1 + taken;
}

// Gives the WQE at the head these mbufs. Only its first buffer keeps the headroom. Returns false if
// one has no lkey.
template <SegmentFormat format>
bool fill_wqe(RxRing& ring, rte_mbuf* const* mbufs, size_t count) {
    const size_t slot = ring.head & ring.mask;
    uint8_t* wqe = ring.segments + (slot << ring.log_segments) * ds_size;
    rte_mbuf** more = ring.more_mbufs_of(slot);
    if (const uintptr_t offset = ring.buffer_offset; offset != 0) {
        store_address<format>(
            wqe, reinterpret_cast<uintptr_t>(mbufs[0]) + offset + RTE_PKTMBUF_HEADROOM);
        for (size_t index = 1; index < count; ++index) {
            rte_mbuf* mbuf = more[index - 1] = mbufs[index];
            store_address<format>(wqe + index * ds_size,
                                  reinterpret_cast<uintptr_t>(mbuf) + offset);
        }
    } else {
        for (size_t index = 0; index < count; ++index) {
            const unsigned headroom = index == 0 ? RTE_PKTMBUF_HEADROOM : 0;
            const uintptr_t address = buffer_of(mbufs[index]) + headroom;
            const uint32_t length = ring.buffer_size - headroom;
            if (!ring.lkeys.select(address, length)) {
                return false;
            }
            store_data_segment<format>(wqe + index * ds_size,
                                       {address, length, ring.lkeys.latest().lkey});
        }
        std::copy(mbufs + 1, mbufs + count, more);
    }
    ring.mbufs[slot] = mbufs[0];
    ++ring.head;
    return true;
}

// Fills the next `count` WQEs, each wholly or not at all. Returns whether it filled them all.
template <SegmentFormat format>
bool fill_wqes(RxRing& ring, unsigned count) {
    uint8_t missing[mbufs_at_once];
    unsigned needed = 0;
    for (unsigned index = 0; index < count; ++index) {
        needed += missing[index] = buffers_missing(ring, ring.head + index);
    }
    rte_mbuf* allocated[mbufs_at_once];
    if (rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(allocated), needed) != 0) {
        return false;
    }
    rte_mbuf** next = allocated;
    for (const unsigned buffers : std::span(missing, count)) {
        if (!fill_wqe<format>(ring, next, buffers)) {
            rte_mempool_put_bulk(ring.pool, reinterpret_cast<void**>(next),
                                 allocated + needed - next);
            return false;
        }
        next += buffers;
    }
    return true;
}

}  // namespace

template <SegmentFormat format>
unsigned Refill<format>::from_any_pool(RxRing& ring, unsigned count) {
    ring.lkeys.drop_stale_lkey();
    const uint32_t end = ring.head + count;
    for (unsigned step = mbufs_at_once >> ring.log_segments; step != 0 && ring.head != end;) {
        step = std::min(step, end - ring.head);
        step /= fill_wqes<format>(ring, step) ? 1 : 2;
    }
    ring.counters(Count::no_mbuf).add(ring.head != end ? 1 : 0);
    return count - (end - ring.head);
}

template <SegmentFormat format>
void Refill<format>::fill_first(RxRing& ring, std::optional<uint32_t> pool_lkey) {
    const uint32_t offset = sizeof(rte_mbuf) + rte_pktmbuf_priv_size(ring.pool);
    const auto follows_mbuf = [&](const rte_mbuf* mbuf) {
        return buffer_of(mbuf) == reinterpret_cast<uintptr_t>(mbuf) + offset;
    };
    ring.buffer_offset = 0;
    if (from_any_pool(ring, ring.size()) != ring.size() || !pool_lkey ||
        !std::all_of(ring.mbufs, ring.mbufs + ring.size(), follows_mbuf)) {
        return;
    }
    ring.buffer_offset = offset;
    for (size_t index = 0; index < ring.size() << ring.log_segments; ++index) {
        store_lkey<format>(ring.segments + index * ds_size, *pool_lkey);
    }
}

template struct Refill<SegmentFormat::wqe>;
template struct Refill<SegmentFormat::sge>;

void RxRing::free_buffers() {
    for (; tail != head; ++tail) {
        rte_mempool_put(pool, mbufs[tail & mask]);
    }
    for (rte_mbuf*& mbuf : std::span(more_mbufs, (size() << log_segments) - size())) {
        if (mbuf != nullptr) {
            rte_mempool_put(pool, mbuf);
            mbuf = nullptr;
        }
    }
    head = tail = 0;
}

}  // namespace mlxq
