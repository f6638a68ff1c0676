// Gives new buffers to the descriptors that bursts have emptied.
#pragma once

#include <algorithm>

#include "rx_ring.h"
#include "units.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

// Advances `ring.head`, and returns by how much. Mostly it moves mbufs from the pool straight into
// the ring, without reading them.
template <Layout layout>
MLXQ_INLINE unsigned refill(RxRing& ring) {
    const size_t first = ring.head & ring.mask;
    rte_mbuf** mbufs = ring.mbufs + first;
    const unsigned count = std::min(ring.vacancies(), ring.until_end(first));
    if (ring.buffer_offset == 0 || ring.log_segments != 0 ||
        rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(mbufs), count) != 0) [[unlikely]] {
        return ring.refill_any();
    }
    point_at_buffers<layout>(ring.units + first * unit_size, mbufs, count,
                             ring.buffer_offset + RTE_PKTMBUF_HEADROOM);
    ring.head += count;
    return count;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
