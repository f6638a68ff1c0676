// Compressed CQEs (mlx5_mini_cqe8 in Linux's mlx5/device.h, in the hash format). A session of n
// packets takes n slots of the CQ, but the card writes only these:
//
//   slot 0          the title: a full CQE with what the packets share, and n as its byte_cnt
//   slot 1          mini-CQEs 0 to 7, each | rx_hash_result (4) | byte_cnt (4) |
//   slot 8, 16 ...  mini-CQEs 8 to 15, 16 to 23, and so on
#pragma once

#include <rte_prefetch.h>

#include <algorithm>

#include "burst/isa/isa.h"
#include "mlx5_metadata.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_ISA {

constexpr unsigned minis_per_slot = 8;
constexpr size_t mini_size = 8;

// The slots after the title have no valid owner bit, so the next lap could misread them unless they
// are invalidated.
template <typename Cqe>
MLXQ_INLINE void close_session(Cq& cq, uint32_t length) {
    const auto invalidate = [](uint8_t* cqes, size_t count) {
        uint8_t* op_own = cqes + Cqe::size - 1;
        for (; count >= 8; count -= 8, op_own += 8 * Cqe::stride) {
            repeat<8>([&](size_t index) { op_own[index * Cqe::stride] = invalid_op_own; });
        }
        for (; count != 0; --count, op_own += Cqe::stride) {
            *op_own = invalid_op_own;
        }
    };
    const uint32_t before_end = std::min(length, cq.until_end());
    invalidate(cq.cqe<Cqe>(cq.index), before_end);
    if (before_end != length) [[unlikely]] {
        invalidate(cq.cqe<Cqe>(0), length - before_end);
    }
    cq.index += length;
}

// Takes up to `wanted` packets of the session. A later burst carries on where this one stops.
template <typename Cqe, bool with_hash>
MLXQ_LOOP Taken take_session(DirectRxRing& ring, const uint8_t* title, rte_mbuf** packets,
                             unsigned wanted) {
    const Cq cq = ring.cq;
    const uint32_t length = load_be32(title + Cqe::length_at);
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    MbufWriter<with_hash> writer(ring.rearm);
    writer.set_type(Cqe::type(title, ring.type_mask));

    uint32_t position = ring.session_position;
    const unsigned count = std::min(wanted, length - position);
    const uint8_t* minis = cq.cqe<Cqe>(cq.index + std::max(position & ~(minis_per_slot - 1), 1U));
    const auto take = [&](size_t index, size_t mini) {
        writer.write_mini(mbufs[index], minis + mini * mini_size);
    };
    for (const uint32_t end = position + count; position != end;) {
        const uint8_t* next_minis = cq.cqe<Cqe>(cq.index + (position | (minis_per_slot - 1)) + 1);
        rte_prefetch0(next_minis);
        if (position % minis_per_slot == 0 && end - position >= minis_per_slot) [[likely]] {
            repeat<minis_per_slot>([&](size_t index) { take(index, index); });
            copy_pointers<minis_per_slot>(packets, mbufs);
            packets += minis_per_slot;
            mbufs += minis_per_slot;
            position += minis_per_slot;
        } else {
            do {
                take(0, position % minis_per_slot);
                *packets++ = *mbufs++;
            } while (++position != end && position % minis_per_slot != 0);
        }
        minis = next_minis;
    }
    ring.session_position = position == length ? 0 : position;
    if (position == length) {
        close_session<Cqe>(ring.cq, length);
    }
    return {count, writer.bytes()};
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx5
