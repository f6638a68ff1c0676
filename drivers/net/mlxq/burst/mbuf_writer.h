// From a direct path's completion to an mbuf.
#pragma once

#ifdef MLXQ_AVX2
#include <immintrin.h>
#endif

#include "packet_kind.h"
#include "rx_ring.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

// MbufWriter fills an mbuf's receive fields, and adds up the lengths. It is given pointers to
// big-endian words; a mini-completion is a hash and then a length.

#ifdef MLXQ_AVX2

// One store fills them all.
template <bool hashes>
class MbufWriter {
public:
    explicit MbufWriter(const RxRing& ring)
        : unhashed_(_mm256_zextsi128_si256(load<__m128i>(&ring.fresh))),
          hashed_(unhashed_ | _mm256_setr_epi64x(0, RTE_MBUF_F_RX_RSS_HASH, 0, 0)) {}

    MLXQ_INLINE void write(rte_mbuf* mbuf, const PacketKind& kind, const uint8_t* length,
                           const uint8_t* hash) {
        __m256i words = _mm256_set1_epi64x(load<int64_t>(&kind));
        words = _mm256_blend_epi32(words, _mm256_set1_epi32(load<int>(length)), 0x80);
        const __m256i hash_words = _mm256_set1_epi32(load<int>(hash));
        if constexpr (hashes) {
            words = _mm256_blend_epi32(words, hash_words, 0x40);
        }
        finish(mbuf, _mm256_shuffle_epi8(words, kind_bytes() & length_bytes()), hash_words);
    }

    // For all the mini-completions that follow.
    MLXQ_INLINE void set_kind(const PacketKind& kind) {
        const __m256i fields =
            _mm256_shuffle_epi8(_mm256_set1_epi64x(load<int64_t>(&kind)), kind_bytes());
        unhashed_ |= fields;
        hashed_ |= fields;
    }

    MLXQ_INLINE void write_mini(rte_mbuf* mbuf, const uint8_t* mini) {
        const __m256i words = _mm256_set1_epi64x(load<int64_t>(mini));
        finish(mbuf, _mm256_shuffle_epi8(words, length_bytes()), words);
    }

    uint32_t bytes() const { return _mm256_extract_epi32(sums_, 5); }

private:
    static constexpr size_t start = offsetof(rte_mbuf, rearm_data);
    static_assert(offsetof(rte_mbuf, ol_flags) == start + 8 &&
                  offsetof(rte_mbuf, packet_type) == start + 16 &&
                  offsetof(rte_mbuf, pkt_len) == start + 20 &&
                  offsetof(rte_mbuf, data_len) == start + 24 &&
                  offsetof(rte_mbuf, hash) == start + 28);

    // Shuffles from the words {flags, type, hash, length}, in each half, to the fields.
    static constexpr int none = -1;
    static __m256i kind_bytes() {
        return _mm256_setr_epi32(none, none, 0x03020100, none, 0x07060504, none, none, none);
    }
    static __m256i length_bytes() {
        return _mm256_setr_epi32(none, none, none, none, none, 0x0c0d0e0f, ~0xffff | 0x0e0f,
                                 hashes ? 0x08090a0b : none);
    }

    // The third of `words`, where the flags go, is the hash.
    MLXQ_INLINE void finish(rte_mbuf* mbuf, __m256i fields, __m256i words) {
        const __m256i no_hash = _mm256_cmpeq_epi32(words, _mm256_setzero_si256());
        const __m256i rest = hashes ? _mm256_blendv_epi8(hashed_, unhashed_, no_hash) : unhashed_;
        store(&mbuf->rearm_data, fields | rest);
        sums_ = _mm256_add_epi32(sums_, fields);
    }

    __m256i unhashed_;
    __m256i hashed_;
    __m256i sums_ = _mm256_setzero_si256();
};

#else

template <bool hashes>
class MbufWriter {
public:
    explicit MbufWriter(const RxRing& ring) : fresh_(ring.fresh) {}

    MLXQ_INLINE void write(rte_mbuf* mbuf, const PacketKind& kind, const uint8_t* length,
                           const uint8_t* hash) {
        const uint32_t size = load_be32(length);
        const uint32_t value = hashes ? load_be32(hash) : 0;
        store(&mbuf->rearm_data, fresh_.rearm_data);
        mbuf->ol_flags = fresh_.flags | kind.flags | (value != 0 ? RTE_MBUF_F_RX_RSS_HASH : 0);
        mbuf->packet_type = kind.type;
        mbuf->pkt_len = size;
        store(&mbuf->data_len, uint64_t{value} << 32 | size);  // With vlan_tci and the hash.
        bytes_ += size;
    }

    MLXQ_INLINE void set_kind(const PacketKind& kind) { kind_ = kind; }

    MLXQ_INLINE void write_mini(rte_mbuf* mbuf, const uint8_t* mini) {
        write(mbuf, kind_, mini + 4, mini);
    }

    uint32_t bytes() const { return bytes_; }

private:
    static_assert(offsetof(rte_mbuf, hash) == offsetof(rte_mbuf, data_len) + 4);

    FreshFields fresh_;
    PacketKind kind_{};
    uint32_t bytes_ = 0;
};

#endif

struct Taken {
    uint32_t packets;
    uint32_t bytes;
};

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
