// Compressed completions. A group of n packets takes n entries. The first is a title, with what
// they share and n for its length. Entries 1, 8, 16 and so on hold eight hashes and lengths each.
#pragma once

#include <rte_prefetch.h>

#include <algorithm>

#include "burst/rx_vector.h"
#include "cqe.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_VARIANT {

// The card left no owner bit in the entries after the title, so the next lap could misread them.
template <typename Cqe>
MLXQ_INLINE void close_group(CompletionRing& cq) {
    const uint32_t end = cq.index + load_be32(cq.entry<Cqe>(cq.index) + Cqe::length_at);
    for (++cq.index; cq.index != end;) {
        const size_t count = std::min(end - cq.index, cq.until_end());
        uint8_t* status = cq.entry<Cqe>(cq.index) + Cqe::size - 1;
        cq.index += count;
#pragma GCC unroll 8
        for (size_t index = 0; index < count; ++index) {
            status[index * Cqe::stride] = invalid_status;
        }
    }
}

template <typename Cqe>
MLXQ_INLINE unsigned take_group(RxRing& ring, MbufWriter& writer, rte_mbuf** packets,
                                unsigned wanted) {
    constexpr unsigned per_entry = 8;
    constexpr size_t mini_size = 8;
    const uint8_t* title = ring.cq.entry<Cqe>(ring.cq.index);
    const uint32_t length = load_be32(title + Cqe::length_at);
    const PacketKind kind = Cqe::kind(title, ring.kind_mask);
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);

    uint32_t position = ring.group_position;
    const unsigned count = std::min(wanted, length - position);
    for (const uint32_t end = position + count; position != end;) {
        const uint32_t skipped = position % per_entry;
        const uint32_t at = ring.cq.index + position - skipped;
        const uint8_t* minis = ring.cq.entry<Cqe>(position < per_entry ? at + 1 : at);
        rte_prefetch0(ring.cq.entry<Cqe>(at + per_entry));
        const auto take = [&](size_t index, const uint8_t* mini) {
            rte_prefetch0(mbufs[index + rx_lookahead]);
            writer.write(packets[index] = mbufs[index], kind, mini + 4, mini);
        };
        const unsigned taken = std::min(end - position, per_entry - skipped);
        if (taken == per_entry) {
#pragma GCC unroll 8
            for (size_t index = 0; index < per_entry; ++index) {
                take(index, minis + index * mini_size);
            }
        } else {
#pragma GCC unroll 1
            for (size_t index = 0; index < taken; ++index) {
                take(index, minis + (skipped + index) * mini_size);
            }
        }
        packets += taken;
        mbufs += taken;
        position += taken;
    }
    if (position == length) {
        close_group<Cqe>(ring.cq);
        position = 0;
    }
    ring.group_position = position;
    return count;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx5
