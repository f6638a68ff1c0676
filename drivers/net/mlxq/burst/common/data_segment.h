// A data segment points the card at one buffer. Both families' WQEs have the same one, and a verbs
// work request has an SGE of the same size in its place.
//
//   byte   0            4            8            12           16
//   WQE    | byte_count |    lkey    |         address         |  big-endian: mlx5_wqe_data_seg
//   SGE    |         address         |   length   |    lkey    |  host order: ibv_sge
#pragma once

#include <infiniband/verbs.h>

#include "base/bytes.h"

namespace mlxq {

// A WQE's size counts in DS, the size of a data segment. A send ring counts in WQEBBs (WQE basic
// blocks, which mlx4 calls TXBBs), and each WQE starts on one.
constexpr unsigned ds_size = 16;
constexpr unsigned wqebb_size = 64;
static_assert(sizeof(ibv_sge) == ds_size);

constexpr unsigned ds_for(unsigned bytes) {
    return (bytes + ds_size - 1) / ds_size;
}

inline unsigned ds_between(const uint8_t* start, const uint8_t* end) {
    return static_cast<size_t>(end - start) / ds_size;
}

constexpr unsigned wqebbs_for(unsigned ds_count) {
    constexpr unsigned ds_per_wqebb = wqebb_size / ds_size;
    return (ds_count + ds_per_wqebb - 1) / ds_per_wqebb;
}

enum class SegmentFormat { wqe, sge };

struct Buffer {
    uintptr_t address;
    uint32_t length;
    uint32_t lkey;

    const uint8_t* bytes() const { return reinterpret_cast<const uint8_t*>(address); }
};

template <SegmentFormat format>
MLXQ_INLINE void store_address(uint8_t* segment, uintptr_t address) {
    if constexpr (format == SegmentFormat::wqe) {
        store(segment + 8, __builtin_bswap64(address));
    } else {
        store(segment + offsetof(ibv_sge, addr), address);
    }
}

template <SegmentFormat format>
MLXQ_INLINE void store_lkey(uint8_t* segment, uint32_t lkey) {
    if constexpr (format == SegmentFormat::wqe) {
        store_be32(segment + 4, lkey);
    } else {
        store(segment + offsetof(ibv_sge, lkey), lkey);
    }
}

template <SegmentFormat format = SegmentFormat::wqe>
MLXQ_INLINE void store_data_segment(uint8_t* segment, Buffer buffer) {
    store_address<format>(segment, buffer.address);
    if constexpr (format == SegmentFormat::wqe) {
        store_be32(segment, buffer.length);
    } else {
        store(segment + offsetof(ibv_sge, length), buffer.length);
    }
    store_lkey<format>(segment, buffer.lkey);
}

}  // namespace mlxq
