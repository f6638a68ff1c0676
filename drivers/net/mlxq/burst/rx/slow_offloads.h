// The Rx offloads that only some queues have, on every path. They are out of line, so that a queue
// without them pays one test for a run of packets.
#pragma once

#include <rte_ether.h>
#include <rte_mbuf_dyn.h>

#include <span>

#include "ring.h"

namespace mlxq {

// Packets, and their CQEs, which lie `step` bytes apart. Each offload makes a short pass of its own
// over them, which costs less than testing for every offload at every packet.
struct CqeRun {
    const uint8_t* first;
    size_t step;
    std::span<rte_mbuf*> packets;

    template <typename Format, typename Visit>
    MLXQ_INLINE void for_each(Visit visit) const {
        const uint8_t* cqe = first;
        const size_t stride = step;
        for (rte_mbuf* packet : packets) {
            visit(*reinterpret_cast<const Format*>(cqe), *packet);
            cqe += stride;
        }
    }
};

inline void set_timestamp(const RxRing& ring, rte_mbuf& packet, uint64_t ticks) {
    *RTE_MBUF_DYNFIELD(&packet, ring.timestamp_offset, rte_mbuf_timestamp_t*) = ticks;
    packet.ol_flags |= ring.timestamp_flag;
}

inline void set_mark(rte_mbuf& packet, uint32_t tag) {
    if (const uint32_t mark = tag - 1; mark < flag_tag - 1) {
        packet.ol_flags |= RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID;
        packet.hash.fdir.hi = mark;
    } else if (tag != 0) {
        packet.ol_flags |= RTE_MBUF_F_RX_FDIR;
    }
}

void chain_segments(const RxRing& ring, std::span<rte_mbuf*> packets);

// Takes the CRC off the lengths and chains the segments, for the frames from `ring.tail` on.
MLXQ_INLINE void trim_crc_and_chain(RxRing& ring, rte_mbuf** packets, unsigned count) {
    const uint8_t offloads = ring.slow_offloads.get();
    if ((offloads & SlowOffloads::crc) != 0) {
        for (rte_mbuf* packet : std::span(packets, count)) {
            packet->data_len = packet->pkt_len -= RTE_ETHER_CRC_LEN;
        }
    }
    if ((offloads & SlowOffloads::scatter) != 0) {
        chain_segments(ring, {packets, count});
    }
}

// Ends a burst: filters and strips VLAN tags, and counts. `bytes` is the sum of the lengths in the
// CQEs. Returns how many packets remain.
unsigned deliver_slowly(RxRing& ring, rte_mbuf** packets, unsigned count, uint64_t bytes);

MLXQ_INLINE unsigned deliver(RxRing& ring, rte_mbuf** packets, unsigned count, uint64_t bytes) {
    if (ring.slow_offloads.get() != 0) [[unlikely]] {
        return deliver_slowly(ring, packets, count, bytes);
    }
    ring.counters(Count::packets).add(count);
    ring.counters(Count::bytes).add(bytes);
    return count;
}

}  // namespace mlxq
