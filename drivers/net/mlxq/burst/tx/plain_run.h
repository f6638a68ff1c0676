// Most packets are plain: one segment, not too short, with no offload but checksums. Every path
// sends those in runs that have the same ol_flags, and tests each only by PlainTest.
#pragma once

#include <rte_prefetch.h>

#include "burst/isa/isa.h"
#include "ring.h"

namespace mlxq {
inline namespace MLXQ_ISA {

// Prefetches the four mbufs after those at `at`, if the burst has that many.
MLXQ_INLINE void prefetch_next_four(rte_mbuf* const* packets, size_t at, size_t limit) {
    if (at + 8 <= limit) {
        repeat<4>([&](size_t index) { rte_prefetch0(packets[at + 4 + index]); });
    }
}

class PlainRun {
public:
    MLXQ_INLINE PlainRun(TxRing& ring, const rte_mbuf& first)
        : ring_(ring),
          flags_(first.ol_flags & ring.flag_mask & ~(RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) {}

    uint64_t flags() const { return flags_; }
    uint64_t bytes() const { return bytes_; }
    MLXQ_INLINE PlainTest test() const { return {ring_.lkeys.latest(), ring_.flag_mask, flags_}; }

    // Calls `write(index, buffer)` for each packet from `count` on, until one is not of the run or
    // `write` returns false. Returns the index at which it stopped.
    template <typename Write>
    MLXQ_INLINE unsigned for_each(rte_mbuf* const* packets, size_t limit, Write write,
                                  size_t count = 0) {
        do {
            count = flags_ == 0 ? take_with_latest_lkey<false>(packets, count, limit, write)
                                : take_with_latest_lkey<true>(packets, count, limit, write);
        } while (count != limit && switch_lkey(ring_.lkeys, *packets[count]));
        return count;
    }

private:
    template <bool has_flags, typename Write>
    MLXQ_INLINE size_t take_with_latest_lkey(rte_mbuf* const* packets, size_t count, size_t limit,
                                             Write& write) {
        const PlainTest test{ring_.lkeys.latest(), ring_.flag_mask, has_flags ? flags_ : 0};
        const auto take = [&](size_t index) __attribute__((always_inline)) {
            const Buffer buffer = test.buffer_of(*packets[index]);
            if (!test.passes(*packets[index], buffer) || !write(index, buffer)) {
                return false;
            }
            bytes_ += buffer.length;
            return true;
        };
        for (; count + 4 <= limit; count += 4) {
            prefetch_next_four(packets, count, limit);
#pragma GCC unroll 4
            for (size_t step = 0; step < 4; ++step) {
                if (!take(count + step)) {
                    return count + step;
                }
            }
        }
#pragma GCC unroll 1
        for (; count < limit; ++count) {
            if (!take(count)) {
                break;
            }
        }
        return count;
    }

    // Returns true if the packet needs another lkey than the latest, and has one.
    static bool switch_lkey(LkeyCache& lkeys, const rte_mbuf& packet) {
        const auto address = rte_pktmbuf_mtod(&packet, uintptr_t);
        return packet.data_len != 0 && !lkeys.latest().covers(address, packet.data_len) &&
               lkeys.select(address, packet.data_len);
    }

    TxRing& ring_;
    uint64_t flags_;
    uint64_t bytes_ = 0;
};

}  // namespace MLXQ_ISA
}  // namespace mlxq
