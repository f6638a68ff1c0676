// Most packets are plain: one segment, not too short, with no offload but checksums. Every path
// sends those in runs that have the same flags.
#pragma once

#include "tx_ring.h"

namespace mlxq {

struct Buffer {
    uintptr_t address;
    uint32_t length;
    uint32_t key;
};

class PlainRun {
public:
    MLXQ_INLINE PlainRun(TxRing& ring, const rte_mbuf& first)
        : ring_(ring),
          flags_(first.ol_flags & ring.flag_mask & ~(RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) {}

    uint64_t flags() const { return flags_; }
    uint64_t bytes() const { return bytes_; }

    // Calls `write(index, buffer)` for each packet until one is not of the run, or it returns
    // false. Returns how many it took.
    template <typename Write>
    MLXQ_INLINE unsigned for_each(rte_mbuf* const* packets, size_t limit, Write write) {
        size_t count = 0;
        do {
            count = flags_ == 0 ? take_with_latest_key<false>(packets, count, limit, write)
                                : take_with_latest_key<true>(packets, count, limit, write);
        } while (count != limit && switch_key(ring_.keys, *packets[count]));
        return count;
    }

private:
    template <bool has_flags, typename Write>
    MLXQ_INLINE size_t take_with_latest_key(rte_mbuf* const* packets, size_t count, size_t limit,
                                            Write& write) {
        const Region region = ring_.keys.latest();
        const uint64_t mask = ring_.flag_mask;
        const auto take = [&](size_t index) __attribute__((always_inline)) {
            const rte_mbuf& packet = *packets[index];
            const Buffer buffer{rte_pktmbuf_mtod(&packet, uintptr_t), packet.data_len, region.key};
            if (packet.nb_segs != 1 || (packet.ol_flags & mask) != (has_flags ? flags_ : 0) ||
                buffer.length < min_send_length || !region.covers(buffer.address, buffer.length) ||
                !write(index, buffer)) [[unlikely]] {
                return false;
            }
            bytes_ += buffer.length;
            return true;
        };
        for (; count + 4 <= limit; count += 4) {
            if (count + 8 <= limit) {
                repeat<4>([&](size_t index) { __builtin_prefetch(packets[count + 4 + index]); });
            }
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

    // True if the packet needs another key, and has one.
    static bool switch_key(KeyCache& keys, const rte_mbuf& packet) {
        const auto address = rte_pktmbuf_mtod(&packet, uintptr_t);
        return packet.data_len != 0 && !keys.latest().covers(address, packet.data_len) &&
               keys.select(address, packet.data_len);
    }

    TxRing& ring_;
    uint64_t flags_;
    uint64_t bytes_ = 0;
};

}  // namespace mlxq
