// Most packets are plain: one segment, not too short, with no offload but checksums. Every path
// sends those in runs that have the same flags.
#pragma once

#include <rte_prefetch.h>

#include "tx_ring.h"

namespace mlxq {

struct Buffer {
    uintptr_t address;
    uint32_t length;
};

class PlainRun {
public:
    MLXQ_INLINE PlainRun(TxRing& ring, const rte_mbuf& first)
        : keys_(ring.keys),
          region_(ring.keys.latest()),
          mask_(ring.flag_mask),
          flags_(first.ol_flags & mask_ & ~(RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) {}

    uint64_t flags() const { return flags_; }

    // Calls `write(index, buffer)` for each packet until one is not of the run, or it returns
    // false. Returns how many it took.
    template <typename Write>
    MLXQ_INLINE unsigned for_each(rte_mbuf* const* packets, size_t limit, Write write) {
        size_t count = 0;
        while (count + 4 <= limit) {
            if (count + 8 <= limit) {
#pragma GCC unroll 4
                for (size_t ahead = 4; ahead < 8; ++ahead) {
                    rte_prefetch0(packets[count + ahead]);
                }
            }
#pragma GCC unroll 4
            for (size_t step = 0; step < 4; ++step) {
                if (!take(count + step, *packets[count + step], write)) [[unlikely]] {
                    return count + step;
                }
            }
            count += 4;
        }
#pragma GCC unroll 1
        for (; count < limit; ++count) {
            if (!take(count, *packets[count], write)) [[unlikely]] {
                break;
            }
        }
        return count;
    }

    // If true, key() is the buffer's.
    MLXQ_INLINE bool find_key(Buffer buffer) {
        if (region_.covers(buffer.address, buffer.length)) [[likely]] {
            return true;
        }
        const bool found = keys_.select(buffer.address, buffer.length);
        region_ = keys_.latest();
        return found;
    }

    uint32_t key() const {
        return region_.key;
    }
    uint64_t bytes() const {
        return bytes_;
    }

private:
    template <typename Write>
    MLXQ_INLINE bool take(size_t index, const rte_mbuf& packet, Write& write) {
        const Buffer buffer{rte_pktmbuf_mtod(&packet, uintptr_t), packet.data_len};
        if (packet.nb_segs != 1 || buffer.length < min_send_length ||
            (packet.ol_flags & mask_) != flags_ || !write(index, buffer)) [[unlikely]] {
            return false;
        }
        bytes_ += buffer.length;
        return true;
    }

    KeyCache& keys_;
    Region region_;
    uint64_t mask_;
    uint64_t flags_;
    uint64_t bytes_ = 0;
};

}  // namespace mlxq
