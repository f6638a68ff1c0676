#include "rx_ring.h"

#include <algorithm>
#include <span>

#include "units.h"

namespace mlxq {
namespace {

constexpr unsigned max_segments = 32;

uintptr_t buffer_of(const rte_mbuf* mbuf) {
    return reinterpret_cast<uintptr_t>(mbuf->buf_addr);
}

bool point_at(RxRing& ring, uint8_t* unit, const rte_mbuf* mbuf, unsigned headroom) {
    const uintptr_t address = buffer_of(mbuf) + headroom;
    const uint32_t length = ring.buffer_size - headroom;
    if (!ring.keys.select(address, length)) {
        return false;
    }
    if (ring.verbs != nullptr) {
        store_unit<Layout::verbs>(unit, {address, length, ring.keys.latest().key});
    } else {
        store_unit(unit, {address, length, ring.keys.latest().key});
    }
    return true;
}

// A descriptor gets all the buffers that it lacks, or none.
bool fill_descriptor(RxRing& ring, uint32_t index) {
    rte_mbuf** more = ring.more_mbufs_of(index);
    unsigned needed = 1;
    while (needed < 1U << ring.log_segments && more[needed - 1] == nullptr) {
        ++needed;
    }
    rte_mbuf* fresh[max_segments];
    if (rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(fresh), needed) != 0) {
        return false;
    }
    uint8_t* unit = ring.units + size_t{(index & ring.mask) << ring.log_segments} * unit_size;
    for (unsigned segment = 0; segment < needed; ++segment, unit += unit_size) {
        if (!point_at(ring, unit, fresh[segment], segment == 0 ? RTE_PKTMBUF_HEADROOM : 0)) {
            rte_mempool_put_bulk(ring.pool, reinterpret_cast<void**>(fresh), needed);
            return false;
        }
    }
    ring.mbufs[index & ring.mask] = fresh[0];
    std::copy(fresh + 1, fresh + needed, more);
    return true;
}

}  // namespace

unsigned RxRing::refill_singly() {
    keys.drop_stale_keys();
    const uint32_t first = head;
    while (vacancies() != 0 && fill_descriptor(*this, head)) {
        ++head;
    }
    counters(Count::no_mbuf).add(vacancies() != 0 ? 1 : 0);
    return head - first;
}

void RxRing::fill_first(bool pool_has_one_key) {
    const uint32_t offset = sizeof(rte_mbuf) + rte_pktmbuf_priv_size(pool);
    const auto follows_mbuf = [&](const rte_mbuf* mbuf) {
        return buffer_of(mbuf) == reinterpret_cast<uintptr_t>(mbuf) + offset;
    };
    const bool is_uniform = refill_singly() == size() && pool_has_one_key && log_segments == 0 &&
                            std::all_of(mbufs, mbufs + size(), follows_mbuf);
    buffer_offset = is_uniform ? offset + RTE_PKTMBUF_HEADROOM : 0;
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
