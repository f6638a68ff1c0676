// The Rx offloads that only some queues have, on every path. They are out of line, so that a queue
// without them pays one test for a run of packets.
#pragma once

#include <rte_mbuf_dyn.h>

#include "ring.h"

namespace mlxq {

inline void set_timestamp(const RxRing& ring, rte_mbuf& packet, uint64_t ticks) {
    *RTE_MBUF_DYNFIELD(&packet, ring.timestamp_offset, rte_mbuf_timestamp_t*) = ticks;
    packet.ol_flags |= ring.timestamp_flag;
}

inline void set_mark(rte_mbuf& packet, uint32_t tag) {
    if (tag == flag_tag) {
        packet.ol_flags |= RTE_MBUF_F_RX_FDIR;
    } else if (tag != 0) {
        packet.ol_flags |= RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID;
        packet.hash.fdir.hi = tag - 1;
    }
}

// Takes the CRC off the lengths and chains the segments, for the frames from `ring.tail` on.
void trim_crc_and_chain(RxRing& ring, rte_mbuf** packets, unsigned count);

// Ends a burst: filters and strips VLAN tags, and counts. Returns how many packets remain.
unsigned deliver_slowly(RxRing& ring, rte_mbuf** packets, unsigned count);

MLXQ_INLINE unsigned deliver(RxRing& ring, rte_mbuf** packets, unsigned count, uint64_t bytes) {
    if (ring.slow_offloads.get() != 0) [[unlikely]] {
        return deliver_slowly(ring, packets, count);
    }
    ring.counters(Count::packets).add(count);
    ring.counters(Count::bytes).add(bytes);
    return count;
}

}  // namespace mlxq
