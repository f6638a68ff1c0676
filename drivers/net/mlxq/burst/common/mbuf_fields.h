// The mbuf fields that Rx writes and Tx tests, in the form that each instruction set is given.
#pragma once

#include <rte_mbuf.h>

#include "data_segment.h"
#include "mr_table.h"

namespace mlxq {

// What every received mbuf of a queue starts with, laid out as in the mbuf.
struct RearmData {
    uint64_t rearm_data;  // data_off, refcnt, nb_segs and port.
    uint64_t ol_flags;
};

// Stores miss the cache one after another, while prefetches miss it together. Without this, a loop
// over more mbufs than the L2 cache holds takes twice the cycles.
MLXQ_INLINE void prefetch_for_store(const void* field) {
    __builtin_prefetch(field, 1);
}

// What a CQE says of its packet.
struct alignas(8) TypeAndFlags {
    uint32_t ol_flags;
    uint32_t packet_type;
};

// A ConnectX-4 needs this much of a frame inlined. Shorter frames are padded to it on every card.
constexpr unsigned min_send_length = 18;

// What the packets of one run share: a single segment of at least `min_send_length` bytes, the same
// offloads, and the same MR.
struct PlainTest {
    MrRange range;
    uint64_t flag_mask;
    uint64_t flags;

    MLXQ_INLINE Buffer buffer_of(const rte_mbuf& packet) const {
        return {rte_pktmbuf_mtod(&packet, uintptr_t), packet.data_len, range.lkey};
    }

    MLXQ_INLINE bool passes(const rte_mbuf& packet, const Buffer& buffer) const {
        return packet.nb_segs == 1 && apart((packet.ol_flags & flag_mask) == flags) &&
               apart(buffer.length >= min_send_length) && apart(buffer.address >= range.start) &&
               apart(buffer.address + buffer.length <= range.end);
    }

private:
    // Keeps a test a branch of its own. GCC would combine several, which takes more instructions.
    MLXQ_INLINE static bool apart(bool passes) {
        if (!passes) [[unlikely]] {
            return false;
        }
        asm volatile("");
        return true;
    }
};

}  // namespace mlxq
