// Compressed completions. A group of n packets takes n entries. The first is a title, with what
// they share and n for its length. Entries 1, 8, 16 and so on hold eight hashes and lengths each.
#pragma once

#include <rte_prefetch.h>

#include <algorithm>

#include "burst/mbuf_writer.h"
#include "cqe.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_VARIANT {

constexpr unsigned minis_per_entry = 8;
constexpr size_t mini_size = 8;

// The card left no owner bit in the entries after the title, so the next lap could misread them.
template <typename Cqe>
MLXQ_INLINE void close_group(CompletionRing& cq, uint32_t length) {
    const auto invalidate = [](uint8_t* entries, size_t count) {
        uint8_t* status = entries + Cqe::size - 1;
        for (; count >= 8; count -= 8, status += 8 * Cqe::stride) {
            repeat<8>([&](size_t index) { status[index * Cqe::stride] = invalid_status; });
        }
        for (; count != 0; --count, status += Cqe::stride) {
            *status = invalid_status;
        }
    };
    const uint32_t before_end = std::min(length, cq.until_end());
    invalidate(cq.entry<Cqe>(cq.index), before_end);
    if (before_end != length) [[unlikely]] {
        invalidate(cq.entry<Cqe>(0), length - before_end);
    }
    cq.index += length;
}

template <typename Cqe, bool hashes>
[[gnu::noinline]] Taken take_group(RxRing& ring, const uint8_t* title, rte_mbuf** packets,
                                   unsigned wanted) {
    const CompletionRing cq = ring.cq;
    const uint32_t length = load_be32(title + Cqe::length_at);
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    MbufWriter<hashes> writer(ring);
    writer.set_kind(Cqe::kind(title, ring.kind_mask));

    uint32_t position = ring.group_position;
    const unsigned count = std::min(wanted, length - position);
    const uint8_t* minis =
        cq.entry<Cqe>(cq.index + std::max(position & ~(minis_per_entry - 1), 1U));
    const auto take = [&](size_t index, size_t mini) {
        writer.write_mini(mbufs[index], minis + mini * mini_size);
    };
    for (const uint32_t end = position + count; position != end;) {
        const uint8_t* next_minis =
            cq.entry<Cqe>(cq.index + (position | (minis_per_entry - 1)) + 1);
        rte_prefetch0(next_minis);
        if (position % minis_per_entry == 0 && end - position >= minis_per_entry) [[likely]] {
            repeat<minis_per_entry>([&](size_t index) { take(index, index); });
            copy_pointers<minis_per_entry>(packets, mbufs);
            packets += minis_per_entry;
            mbufs += minis_per_entry;
            position += minis_per_entry;
        } else {
            do {
                take(0, position % minis_per_entry);
                *packets++ = *mbufs++;
            } while (++position != end && position % minis_per_entry != 0);
        }
        minis = next_minis;
    }
    ring.group_position = position == length ? 0 : position;
    if (position == length) {
        close_group<Cqe>(ring.cq, length);
    }
    return {count, writer.bytes()};
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx5
