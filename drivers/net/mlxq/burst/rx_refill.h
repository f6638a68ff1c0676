// Gives new buffers to the descriptors that bursts have emptied.
#pragma once

#include <algorithm>

#include "rx_ring.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

// Moves mbufs from the pool straight into the ring, without reading them. Then
// `set_addresses(units, mbufs, count, buffer_offset)` completes their descriptors.
template <typename SetAddresses>
MLXQ_INLINE unsigned fill_in_bulk(RxRing& ring, unsigned wanted, SetAddresses set_addresses) {
    const uint32_t first = ring.head & ring.mask;
    rte_mbuf** mbufs = ring.mbufs + first;
    const unsigned count = std::min(wanted, ring.until_end(first));
    if (rte_mempool_get_bulk(ring.pool, reinterpret_cast<void**>(mbufs), count) != 0) [[unlikely]] {
        return ring.fill(wanted);  // What little the pool has keeps traffic moving.
    }
    set_addresses(ring.units + size_t{first} * unit_size, mbufs, count, ring.buffer_offset);
    return count;
}

// Advances `ring.head`, and returns by how much.
template <typename SetAddresses>
MLXQ_INLINE unsigned refill(RxRing& ring, SetAddresses set_addresses) {
    const uint32_t first = ring.head;
    for (unsigned wanted = ring.vacancies(); wanted != 0;) {
        const unsigned count =
            ring.buffer_offset != 0 ? fill_in_bulk(ring, wanted, set_addresses) : ring.fill(wanted);
        if (count == 0) [[unlikely]] {
            ring.counters(Count::no_mbuf).add(1);
            break;
        }
        ring.head += count;
        wanted -= count;
    }
    return ring.head - first;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
