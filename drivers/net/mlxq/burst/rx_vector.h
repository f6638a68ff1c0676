// The two steps of a direct receive that differ between the variants.
#pragma once

#ifdef MLXQ_AVX2
#include <immintrin.h>
#endif

#include "packet_kind.h"
#include "rx_ring.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

#ifdef MLXQ_AVX2

// Fills all of an mbuf's receive fields with one store.
class MbufWriter {
public:
    explicit MbufWriter(const RxRing& ring)
        : unhashed_(_mm256_setr_epi64x(ring.rearm_data, ring.flags, 0, 0)),
          hashed_(_mm256_setr_epi64x(ring.rearm_data, ring.flags | ring.hash_flag, 0, 0)) {}

    // `length` and `hash` point at big-endian words.
    MLXQ_INLINE void write(rte_mbuf* mbuf, const PacketKind& kind, const uint8_t* length,
                           const uint8_t* hash) {
        // From the words {flags, type, length, hash}, in each half, to the fields.
        const __m256i to_fields = _mm256_setr_epi8(
            -1, -1, -1, -1, -1, -1, -1, -1, 0, 1, 2, 3, -1, -1, -1, -1,  // rearm_data, ol_flags
            4, 5, 6, 7, 11, 10, 9, 8, 11, 10, -1, -1, 15, 14, 13, 12);   // type, lengths, hash
        const __m256i hashes = _mm256_set1_epi32(load<int>(hash));
        __m256i words = _mm256_set1_epi64x(load<int64_t>(&kind));
        words = _mm256_blend_epi32(words, _mm256_set1_epi32(load<int>(length)), 0x40);
        words = _mm256_blend_epi32(words, hashes, 0x80);
        const __m256i fields = _mm256_shuffle_epi8(words, to_fields);
        const __m256i no_hash = _mm256_cmpeq_epi32(hashes, _mm256_setzero_si256());
        store(&mbuf->rearm_data, fields | _mm256_blendv_epi8(hashed_, unhashed_, no_hash));
        sums_ = _mm256_add_epi32(sums_, fields);
    }

    uint32_t bytes() const { return _mm256_extract_epi32(sums_, 5); }

private:
    static constexpr size_t start = offsetof(rte_mbuf, rearm_data);
    static_assert(offsetof(rte_mbuf, ol_flags) == start + 8 &&
                  offsetof(rte_mbuf, packet_type) == start + 16 &&
                  offsetof(rte_mbuf, pkt_len) == start + 20 &&
                  offsetof(rte_mbuf, data_len) == start + 24 &&
                  offsetof(rte_mbuf, hash) == start + 28);

    __m256i unhashed_;
    __m256i hashed_;
    __m256i sums_ = _mm256_setzero_si256();
};

#else

class MbufWriter {
public:
    explicit MbufWriter(const RxRing& ring)
        : rearm_data_(ring.rearm_data), flags_(ring.flags), hash_flag_(ring.hash_flag) {}

    MLXQ_INLINE void write(rte_mbuf* mbuf, const PacketKind& kind, const uint8_t* length,
                           const uint8_t* hash) {
        const uint32_t size = load_be32(length);
        const uint32_t value = load_be32(hash);
        store(&mbuf->rearm_data, rearm_data_);
        mbuf->ol_flags = flags_ | kind.flags | (value != 0 ? hash_flag_ : 0);
        mbuf->packet_type = kind.type;
        mbuf->pkt_len = size;
        store(&mbuf->data_len, size);  // Clears vlan_tci too.
        mbuf->hash.rss = value;
        bytes_ += size;
    }

    uint32_t bytes() const { return bytes_; }

private:
    static_assert(offsetof(rte_mbuf, vlan_tci) == offsetof(rte_mbuf, data_len) + 2);

    uint64_t rearm_data_;
    uint64_t flags_;
    uint64_t hash_flag_;
    uint32_t bytes_ = 0;
};

#endif

// The units already hold their length and key.
MLXQ_INLINE void set_buffer_addresses(uint8_t* units, rte_mbuf* const* mbufs, size_t count,
                                      uint32_t offset) {
    size_t index = 0;
#ifdef MLXQ_AVX2
    const __m256i swap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8));
    const __m256i length_and_key = _mm256_set1_epi64x(load<int64_t>(units));
    for (; index + 4 <= count; index += 4) {
        __m256i addresses = load<__m256i>(mbufs + index) + _mm256_set1_epi64x(offset);
        addresses = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(addresses, swap), 0xd8);
        store(units + index * unit_size, _mm256_unpacklo_epi64(length_and_key, addresses));
        store(units + (index + 2) * unit_size, _mm256_unpackhi_epi64(length_and_key, addresses));
    }
#endif
    for (; index < count; ++index) {
        store(units + index * unit_size + 8,
              __builtin_bswap64(reinterpret_cast<uintptr_t>(mbufs[index]) + offset));
    }
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
