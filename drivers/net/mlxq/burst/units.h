// A unit points at a buffer, in a descriptor of either family or in a verbs request.
#pragma once

#ifdef MLXQ_AVX2
#include <immintrin.h>
#endif

#include <infiniband/verbs.h>
#include <rte_mbuf.h>

#include "bytes.h"

namespace mlxq {

enum class Layout { card, verbs };

struct Buffer {
    uintptr_t address;
    uint32_t length;
    uint32_t lkey;

    const uint8_t* bytes() const { return reinterpret_cast<const uint8_t*>(address); }
};

inline namespace MLXQ_VARIANT {

template <Layout layout>
MLXQ_INLINE void store_address(uint8_t* unit, uintptr_t address) {
    if constexpr (layout == Layout::card) {
        store(unit + 8, __builtin_bswap64(address));
    } else {
        store(unit + offsetof(ibv_sge, addr), address);
    }
}

template <Layout layout>
inline void store_lkey(uint8_t* unit, uint32_t lkey) {
    if constexpr (layout == Layout::card) {
        store_be32(unit + 4, lkey);
    } else {
        store(unit + offsetof(ibv_sge, lkey), lkey);
    }
}

template <Layout layout = Layout::card>
MLXQ_INLINE void store_unit(uint8_t* unit, Buffer buffer) {
    static_assert(sizeof(ibv_sge) == unit_size);
    store_address<layout>(unit, buffer.address);
    if constexpr (layout == Layout::card) {
        store_be32(unit, buffer.length);
        store_be32(unit + 4, buffer.lkey);
    } else {
        store(unit + offsetof(ibv_sge, length), buffer.length);
        store(unit + offsetof(ibv_sge, lkey), buffer.lkey);
    }
}

#ifdef MLXQ_AVX2
// The arguments hold the buffers in the order 0, 2, 1, 3.
template <Layout layout>
MLXQ_INLINE void store_four_units(uint8_t* units, __m256i addresses, __m256i lengths_and_keys) {
    if constexpr (layout == Layout::card) {
        const __m256i swap =
            _mm256_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8,  //
                             3, 2, 1, 0, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8);
        store(units, _mm256_shuffle_epi8(_mm256_unpacklo_epi64(lengths_and_keys, addresses), swap));
        store(units + 2 * unit_size,
              _mm256_shuffle_epi8(_mm256_unpackhi_epi64(lengths_and_keys, addresses), swap));
    } else {
        store(units, _mm256_unpacklo_epi64(addresses, lengths_and_keys));
        store(units + 2 * unit_size, _mm256_unpackhi_epi64(addresses, lengths_and_keys));
    }
}
#endif

// For receive buffers that lie `offset` bytes from their mbufs. The units all hold the same length
// and key already.
template <Layout layout>
MLXQ_INLINE void point_at_buffers(uint8_t* units, rte_mbuf* const* mbufs, size_t count,
                                  uint32_t offset) {
    size_t index = 0;
#ifdef MLXQ_AVX2
    const uint64_t length_and_key = layout == Layout::card
                                        ? uint64_t{load_be32(units + 4)} << 32 | load_be32(units)
                                        : load<uint64_t>(units + 8);
    for (; index + 4 <= count; index += 4) {
        const __m256i four = _mm256_permute4x64_epi64(load<__m256i>(mbufs + index), 0xd8);
        store_four_units<layout>(units + index * unit_size, four + _mm256_set1_epi64x(offset),
                                 _mm256_set1_epi64x(length_and_key));
    }
#else
#pragma GCC unroll 4
#endif
    for (; index < count; ++index) {
        store_address<layout>(units + index * unit_size,
                              reinterpret_cast<uintptr_t>(mbufs[index]) + offset);
    }
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
