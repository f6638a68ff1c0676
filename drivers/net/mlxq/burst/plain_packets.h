// Most packets are plain: one segment, not too short, with no offload but checksums. Every path
// sends those in runs that have the same flags.
#pragma once

#include <rte_prefetch.h>

#include "tx_ring.h"
#include "units.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

class PlainRun {
public:
    MLXQ_INLINE PlainRun(TxRing& ring, const rte_mbuf& first)
        : ring_(ring),
          flags_(first.ol_flags & ring.flag_mask & ~(RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)) {}

    uint64_t flags() const { return flags_; }
    uint64_t bytes() const { return bytes_; }

    // Calls `write(index, buffer)` for each packet until one is not of the run, or it returns
    // false. Returns how many it took.
    template <typename Write>
    MLXQ_INLINE unsigned for_each(rte_mbuf* const* packets, size_t limit, Write write,
                                  size_t count = 0) {
        do {
            count = flags_ == 0 ? take_with_latest_key<false>(packets, count, limit, write)
                                : take_with_latest_key<true>(packets, count, limit, write);
        } while (count != limit && switch_key(ring_.lkeys, *packets[count]));
        return count;
    }

    // Writes a unit that points at each packet of the run, and calls `also(index)`.
    template <Layout layout, typename Also>
    MLXQ_INLINE unsigned point_at(rte_mbuf* const* packets, size_t limit, uint8_t* units,
                                  Also also) {
        size_t count = 0;
#ifdef MLXQ_AVX2
        if (limit >= 4) {
            count = point_at_fours<layout>(packets, limit, units, also);
            if (count == limit) [[likely]] {
                return count;
            }
        }
#endif
        const auto write = [&](size_t index, Buffer buffer) {
            store_unit<layout>(units + index * unit_size, buffer);
            also(index);
            return true;
        };
        return for_each(packets, limit, write, count);
    }

private:
    MLXQ_INLINE static void prefetch_next_four(rte_mbuf* const* packets, size_t at, size_t limit) {
        if (at + 8 <= limit) {
            repeat<4>([&](size_t index) { rte_prefetch0(packets[at + 4 + index]); });
        }
    }

#ifdef MLXQ_AVX2
    // Makes the same checks as take_with_latest_key, of four packets at once.
    template <Layout layout, typename Also>
    MLXQ_INLINE size_t point_at_fours(rte_mbuf* const* packets, size_t limit, uint8_t* units,
                                      Also also) {
        static_assert(offsetof(rte_mbuf, data_off) == offsetof(rte_mbuf, rearm_data) &&
                      offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, rearm_data) + 4 &&
                      offsetof(rte_mbuf, ol_flags) == offsetof(rte_mbuf, rearm_data) + 8);
        const auto all = [](uint64_t value) { return _mm256_set1_epi64x(value); };
        const MrRange& range = ring_.lkeys.latest();
        const __m256i start = all(range.start);
        const __m256i end = all(range.end);
        const __m256i key = _mm256_slli_epi64(_mm256_set1_epi32(range.lkey), 32);
        const __m256i low_word = _mm256_srli_epi64(all(UINT64_MAX), 48);
        const __m256i wanted = _mm256_unpacklo_epi64(all(1ULL << 32), all(flags_));
        const __m256i checked =
            _mm256_unpacklo_epi64(_mm256_slli_epi64(low_word, 32), all(ring_.flag_mask));
        __m256i sums = _mm256_setzero_si256();

        size_t count = 0;
        for (; count + 4 <= limit; count += 4) {
            if constexpr (layout == Layout::verbs) {
                prefetch_next_four(packets, count, limit);
            }
            // 16 bytes of each of two mbufs. Unpacking two of those orders them 0, 2, 1, 3.
            const auto two = [&](size_t first, size_t offset) {
                const auto at = [&](size_t index) {
                    return load<__m128i>(reinterpret_cast<const char*>(packets[index]) + offset);
                };
                return _mm256_set_m128i(at(count + first + 1), at(count + first));
            };
            const auto four = [&](size_t offset) {
                return _mm256_unpacklo_epi64(two(0, offset), two(2, offset));
            };
            const __m256i low = two(0, offsetof(rte_mbuf, rearm_data));
            const __m256i high = two(2, offsetof(rte_mbuf, rearm_data));
            const __m256i addresses =
                four(offsetof(rte_mbuf, buf_addr)) + (_mm256_unpacklo_epi64(low, high) & low_word);
            const __m256i lengths = four(offsetof(rte_mbuf, data_len)) & low_word;

            const __m256i negative_if_unfit = (addresses - start) | (end - addresses - lengths) |
                                              (lengths - all(min_send_length));
            if (_mm256_movemask_pd(_mm256_castsi256_pd(negative_if_unfit)) != 0 ||
                _mm256_testz_si256((low ^ wanted) | (high ^ wanted), checked) == 0) [[unlikely]] {
                break;
            }
            store_four_units<layout>(units + count * unit_size, addresses, lengths | key);
            repeat<4>([&](size_t index) { also(count + index); });
            sums += lengths;
        }
        const __m128i halves = _mm256_castsi256_si128(sums) + _mm256_extracti128_si256(sums, 1);
        bytes_ += halves[0] + halves[1];
        return count;
    }
#endif

    template <bool has_flags, typename Write>
    MLXQ_INLINE size_t take_with_latest_key(rte_mbuf* const* packets, size_t count, size_t limit,
                                            Write& write) {
        const MrRange range = ring_.lkeys.latest();
        const uint64_t mask = ring_.flag_mask;
        const auto take = [&](size_t index) __attribute__((always_inline)) {
            const rte_mbuf& packet = *packets[index];
            const Buffer buffer{rte_pktmbuf_mtod(&packet, uintptr_t), packet.data_len, range.lkey};
            if (unlikely(packet.nb_segs != 1) ||
                unlikely((packet.ol_flags & mask) != (has_flags ? flags_ : 0)) ||
                unlikely(buffer.length < min_send_length) ||
                unlikely(!range.covers(buffer.address, buffer.length)) || !write(index, buffer)) {
                return false;
            }
            bytes_ += buffer.length;
            return true;
        };
        for (; count + 4 <= limit; count += 4) {
            prefetch_next_four(packets, count, limit);
#pragma GCC unroll 4
            for (size_t step = 0; step < 4; ++step) {
                if (!take(count + step)) {
                    return count + step;
                }
            }
        }
#pragma GCC unroll 1
        for (; count < limit; ++count) {
            if (!take(count)) {
                break;
            }
        }
        return count;
    }

    // True if the packet needs another key, and has one.
    static bool switch_key(LkeyCache& lkeys, const rte_mbuf& packet) {
        const auto address = rte_pktmbuf_mtod(&packet, uintptr_t);
        return packet.data_len != 0 && !lkeys.latest().covers(address, packet.data_len) &&
               lkeys.select(address, packet.data_len);
    }

    TxRing& ring_;
    uint64_t flags_;
    uint64_t bytes_ = 0;
};

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
