#include "rx_ring.h"

#include <algorithm>
#include <span>

#include "units.h"

namespace mlxq {
namespace {

constexpr unsigned mbufs_at_once = 256;

uintptr_t buffer_of(const rte_mbuf* mbuf) {
    return reinterpret_cast<uintptr_t>(mbuf->buf_addr);
}

unsigned buffers_missing(const RxRing& ring, uint32_t index) {
    rte_mbuf* const* more = ring.more_mbufs_of(index);
    const unsigned segments = 1 << ring.log_segments;
    unsigned missing = 1;
    while (missing < segments && more[missing - 1] == nullptr) {
        ++missing;
    }
    return missing;
}

// Only the first buffer keeps its headroom. False if one has no key.
template <Layout layout>
bool point_at(RxRing& ring, uint8_t* units, rte_mbuf* const* mbufs, unsigned count) {
    const uint32_t offset = ring.buffer_offset;
    unsigned headroom = RTE_PKTMBUF_HEADROOM;
    for (const rte_mbuf* mbuf : std::span(mbufs, count)) {
        if (offset != 0) {
            store_address<layout>(units, reinterpret_cast<uintptr_t>(mbuf) + offset + headroom);
        } else {
            const Buffer buffer{buffer_of(mbuf) + headroom, ring.buffer_size - headroom};
            if (!ring.lkeys.select(buffer.address, buffer.length)) {
                return false;
            }
            store_unit<layout>(units, {buffer.address, buffer.length, ring.lkeys.latest().lkey});
        }
        units += unit_size;
        headroom = 0;
    }
    return true;
}

// Fills the next `count` descriptors, each wholly or not at all. False unless it filled them all.
bool fill_descriptors(RxRing& ring, unsigned count) {
    uint8_t missing[mbufs_at_once];
    unsigned needed = 0;
    for (unsigned index = 0; index < count; ++index) {
        needed += missing[index] = buffers_missing(ring, ring.head + index);
    }
    rte_mbuf* fresh[mbufs_at_once];
    if (rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(fresh), needed) != 0) {
        return false;
    }
    rte_mbuf** next = fresh;
    for (const unsigned buffers : std::span(missing, count)) {
        const size_t slot = ring.head & ring.mask;
        uint8_t* units = ring.units + (slot << ring.log_segments) * unit_size;
        if (!(ring.verbs != nullptr ? point_at<Layout::verbs>(ring, units, next, buffers)
                                    : point_at<Layout::card>(ring, units, next, buffers))) {
            rte_mempool_put_bulk(ring.pool, reinterpret_cast<void**>(next), fresh + needed - next);
            return false;
        }
        ring.mbufs[slot] = next[0];
        std::copy(next + 1, next + buffers, ring.more_mbufs_of(ring.head++));
        next += buffers;
    }
    return true;
}

}  // namespace

unsigned RxRing::refill_any() {
    lkeys.drop_stale_lkey();
    const uint32_t first = head;
    for (unsigned step = mbufs_at_once >> log_segments; step != 0 && vacancies() != 0;) {
        step = std::min(step, vacancies());
        step /= fill_descriptors(*this, step) ? 1 : 2;
    }
    counters(Count::no_mbuf).add(vacancies() != 0 ? 1 : 0);
    return head - first;
}

void RxRing::fill_first(std::optional<uint32_t> pool_lkey) {
    const uint32_t offset = sizeof(rte_mbuf) + rte_pktmbuf_priv_size(pool);
    const auto follows_mbuf = [&](const rte_mbuf* mbuf) {
        return buffer_of(mbuf) == reinterpret_cast<uintptr_t>(mbuf) + offset;
    };
    buffer_offset = 0;
    if (refill_any() != size() || !pool_lkey || !std::all_of(mbufs, mbufs + size(), follows_mbuf)) {
        return;
    }
    buffer_offset = offset;
    for (size_t index = 0; index < size() << log_segments; ++index) {
        (verbs != nullptr ? store_lkey<Layout::verbs>
                          : store_lkey<Layout::card>)(units + index * unit_size, *pool_lkey);
    }
}

void RxRing::drop_frame() {
    rte_mempool_put(pool, mbufs[tail++ & mask]);
    counters(Count::errors).add(1);
}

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
    head = tail = group_position = 0;
}

}  // namespace mlxq
