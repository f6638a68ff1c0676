// The bursts' three primitives with AVX2. portable.h says what each does.
#pragma once

#include <immintrin.h>

#include "burst/common/mbuf_fields.h"

namespace mlxq {
inline namespace avx2 {

// One 32-byte store fills all of an mbuf's Rx fields:
//
//   | rearm_data (8) | ol_flags (8) | packet_type | pkt_len | data_len, vlan_tci | hash.rss |
template <bool with_hash>
class MbufWriter {
public:
    explicit MbufWriter(const RearmData& rearm)
        : unhashed_(_mm256_zextsi128_si256(load<__m128i>(&rearm))),
          hashed_(unhashed_ | _mm256_setr_epi64x(0, RTE_MBUF_F_RX_RSS_HASH, 0, 0)) {}

    template <typename Cqe>
    MLXQ_INLINE void write(rte_mbuf* mbuf, const TypeAndFlags& type, const uint8_t* cqe) {
        __m256i words = _mm256_set1_epi64x(load<int64_t>(&type));
        // Where the CQE has room before its length, the blend can read that straight from memory.
        constexpr size_t last_word_at = sizeof(__m256i) - sizeof(uint32_t);
        const uint8_t* length = cqe + Cqe::length_at;
        words = _mm256_blend_epi32(words,
                                   Cqe::length_at >= last_word_at
                                       ? load<__m256i>(length - last_word_at)
                                       : _mm256_set1_epi32(load<int>(length)),
                                   0x80);
        const __m256i hash_words = _mm256_set1_epi32(load<int>(cqe + Cqe::hash_at));
        if constexpr (with_hash) {
            words = _mm256_blend_epi32(words, hash_words, 0x40);
        }
        finish(mbuf, _mm256_shuffle_epi8(words, type_bytes() & length_bytes()), hash_words);
    }

    MLXQ_INLINE void set_type(const TypeAndFlags& type) {
        const __m256i fields =
            _mm256_shuffle_epi8(_mm256_set1_epi64x(load<int64_t>(&type)), type_bytes());
        unhashed_ |= fields;
        hashed_ |= fields;
    }

    MLXQ_INLINE void write_mini(rte_mbuf* mbuf, const uint8_t* mini) {
        const __m256i words = _mm256_set1_epi64x(load<int64_t>(mini));
        finish(mbuf, _mm256_shuffle_epi8(words, length_bytes()), words);
    }

    uint32_t bytes() const { return _mm256_extract_epi32(reinterpret_cast<__m256i>(sums_), 5); }

private:
    using Words [[gnu::vector_size(32)]] = uint32_t;

    static constexpr size_t start = offsetof(rte_mbuf, rearm_data);
    static_assert(offsetof(rte_mbuf, ol_flags) == start + 8 &&
                  offsetof(rte_mbuf, packet_type) == start + 16 &&
                  offsetof(rte_mbuf, pkt_len) == start + 20 &&
                  offsetof(rte_mbuf, data_len) == start + 24 &&
                  offsetof(rte_mbuf, hash) == start + 28);

    // These shuffle the words {ol_flags, packet_type, hash, length}, which each 16-byte half holds,
    // into the mbuf's fields. They also swap the bytes of the last two.
    static constexpr int none = -1;
    static __m256i type_bytes() {
        return _mm256_setr_epi32(none, none, 0x03020100, none, 0x07060504, none, none, none);
    }
    static __m256i length_bytes() {
        return _mm256_setr_epi32(none, none, none, none, none, 0x0c0d0e0f, ~0xffff | 0x0e0f,
                                 with_hash ? 0x08090a0b : none);
    }

    // The third of `words` is the hash, and lies where ol_flags will. If it is 0, the blend picks
    // the flags without RTE_MBUF_F_RX_RSS_HASH.
    MLXQ_INLINE void finish(rte_mbuf* mbuf, __m256i fields, __m256i words) {
        const __m256i no_hash = _mm256_cmpeq_epi32(words, _mm256_setzero_si256());
        const __m256i rest =
            with_hash ? _mm256_blendv_epi8(hashed_, unhashed_, no_hash) : unhashed_;
        prefetch_for_store(mbuf);
        store(&mbuf->rearm_data, fields | rest);
        sums_ += reinterpret_cast<Words>(fields);
    }

    __m256i unhashed_;
    __m256i hashed_;
    Words sums_{};
};

// The arguments hold four buffers in the order 0, 2, 1, 3, which unpacking puts right.
template <SegmentFormat format, size_t stride>
MLXQ_INLINE void store_four_segments(uint8_t* to, __m256i addresses, __m256i lengths_and_lkeys) {
    const auto store_two = [](uint8_t* first, __m256i two) {
        if constexpr (stride == ds_size) {
            store(first, two);
        } else {
            store(first, _mm256_castsi256_si128(two));
            store(first + stride, _mm256_extracti128_si256(two, 1));
        }
    };
    if constexpr (format == SegmentFormat::wqe) {
        const __m256i swap =
            _mm256_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8,  //
                             3, 2, 1, 0, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8);
        store_two(to,
                  _mm256_shuffle_epi8(_mm256_unpacklo_epi64(lengths_and_lkeys, addresses), swap));
        store_two(to + 2 * stride,
                  _mm256_shuffle_epi8(_mm256_unpackhi_epi64(lengths_and_lkeys, addresses), swap));
    } else {
        store_two(to, _mm256_unpacklo_epi64(addresses, lengths_and_lkeys));
        store_two(to + 2 * stride, _mm256_unpackhi_epi64(addresses, lengths_and_lkeys));
    }
}

template <SegmentFormat format>
MLXQ_INLINE void point_at_rx_buffers(uint8_t* segments, rte_mbuf* const* mbufs, size_t count,
                                     uint32_t offset) {
    constexpr bool is_wqe = format == SegmentFormat::wqe;
    const __m256i rest = _mm256_set1_epi64x(load<int64_t>(segments + (is_wqe ? 0 : 8)));
    const __m256i swap = _mm256_setr_epi64x(0x0001020304050607, 0x08090a0b0c0d0e0f,
                                            0x0001020304050607, 0x08090a0b0c0d0e0f);
    const auto point_four = [&](size_t first) {
        const __m256i four = _mm256_permute4x64_epi64(load<__m256i>(mbufs + first), 0xd8) +
                             _mm256_set1_epi64x(offset);
        const __m256i low = is_wqe ? rest : four;
        const __m256i high = is_wqe ? _mm256_shuffle_epi8(four, swap) : rest;
        store(segments + first * ds_size, _mm256_unpacklo_epi64(low, high));
        store(segments + (first + 2) * ds_size, _mm256_unpackhi_epi64(low, high));
    };
    size_t index = 0;
    for (; index != (count & ~size_t{15}); index += 16) {
        repeat<4>([&](size_t four) { point_four(index + 4 * four); });
    }
    for (; index < count; ++index) {
        store_address<format>(segments + index * ds_size,
                              reinterpret_cast<uintptr_t>(mbufs[index]) + offset);
    }
}

// It makes the checks of PlainTest::passes on four packets at once.
class SegmentWriter {
public:
    MLXQ_INLINE explicit SegmentWriter(const PlainTest& test)
        : start_(all(test.range.start)),
          end_(all(test.range.end)),
          lkey_(_mm256_slli_epi64(_mm256_set1_epi32(test.range.lkey), 32)),
          wanted_(pair(1ULL << 32, test.flags)),
          checked_(pair(uint64_t{UINT16_MAX} << 32, test.flag_mask)) {}

    template <SegmentFormat format, size_t stride>
    MLXQ_INLINE bool write_four(uint8_t* segments, rte_mbuf* const* packets) {
        // This loads 16 bytes from each of two mbufs.
        const auto two = [&](size_t first, size_t offset) {
            const auto at = [&](size_t index) {
                return load<__m128i>(reinterpret_cast<const char*>(packets[index]) + offset);
            };
            return _mm256_set_m128i(at(first + 1), at(first));
        };
        constexpr size_t address_at = offsetof(rte_mbuf, buf_addr);
        const __m256i low = two(0, offsetof(rte_mbuf, rearm_data));
        const __m256i high = two(2, offsetof(rte_mbuf, rearm_data));
        const __m256i addresses = _mm256_unpacklo_epi64(two(0, address_at), two(2, address_at)) +
                                  (_mm256_unpacklo_epi64(low, high) & low_word_);
        // A load that went past what MbufWriter stores could not be forwarded from that store.
        constexpr size_t type_at = offsetof(rte_mbuf, packet_type);
        const __m256i lengths = _mm256_unpackhi_epi64(two(0, type_at), two(2, type_at)) & low_word_;

        const __m256i negative_if_unfit =
            (addresses - start_) | (end_ - addresses - lengths) | (lengths - all(min_send_length));
        if (_mm256_testz_pd(_mm256_castsi256_pd(negative_if_unfit),
                            _mm256_castsi256_pd(negative_if_unfit)) == 0 ||
            _mm256_testz_si256((low ^ wanted_) | (high ^ wanted_), checked_) == 0) [[unlikely]] {
            return false;
        }
        store_four_segments<format, stride>(segments, addresses, lengths | lkey_);
        sums_ += lengths;
        return true;
    }

    MLXQ_INLINE uint64_t bytes() const {
        const __m128i halves = _mm256_castsi256_si128(sums_) + _mm256_extracti128_si256(sums_, 1);
        return halves[0] + halves[1];
    }

private:
    static_assert(offsetof(rte_mbuf, data_off) == offsetof(rte_mbuf, rearm_data) &&
                  offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, rearm_data) + 4 &&
                  offsetof(rte_mbuf, data_len) == offsetof(rte_mbuf, packet_type) + 8);

    static __m256i all(uint64_t value) { return _mm256_set1_epi64x(value); }

    MLXQ_INLINE static __m256i pair(uint64_t constant, uint64_t value) {
        return _mm256_blend_epi32(_mm256_setr_epi64x(constant, 0, constant, 0), all(value), 0xcc);
    }

    __m256i low_word_ = _mm256_srli_epi64(all(UINT64_MAX), 48);
    __m256i start_;
    __m256i end_;
    __m256i lkey_;
    __m256i wanted_;   // nb_segs and ol_flags, as they lie in the mbuf from rearm_data on,
    __m256i checked_;  // and the bits of those two that matter.
    __m256i sums_ = _mm256_setzero_si256();
};

}  // namespace avx2
}  // namespace mlxq
