// Gives new buffers to the Rx WQEs that bursts have emptied.
#pragma once

#include <algorithm>
#include <optional>

#include "burst/isa/isa.h"
#include "ring.h"

namespace mlxq {

// The slow cases, which are compiled once for all instruction sets.
template <SegmentFormat format>
struct Refill {
    // Works with any pool, and with however few mbufs it has. Returns how many WQEs it filled.
    static unsigned from_any_pool(RxRing& ring, unsigned count);

    // Fills an empty ring. It sets `buffer_offset` only if one lkey serves the whole pool.
    static void fill_first(RxRing& ring, std::optional<uint32_t> pool_lkey);
};

inline namespace MLXQ_ISA {

// Fills up to `wanted` WQEs from `ring.head` on, and returns how many. Mostly it moves mbufs from
// the pool straight into the ring, without reading them.
template <SegmentFormat format>
MLXQ_INLINE unsigned refill(RxRing& ring, unsigned wanted) {
    const size_t first = ring.head & ring.mask;
    rte_mbuf** mbufs = ring.mbufs + first;
    const unsigned count = std::min(wanted, ring.until_end(first));
    if (ring.buffer_offset == 0 || ring.log_segments != 0 ||
        rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(mbufs), count) != 0) [[unlikely]] {
        return Refill<format>::from_any_pool(ring, wanted);
    }
    point_at_rx_buffers<format>(ring.segments + first * ds_size, mbufs, count,
                                ring.buffer_offset + RTE_PKTMBUF_HEADROOM);
    ring.head += count;
    return count;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq
