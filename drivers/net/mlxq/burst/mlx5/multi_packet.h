// Enhanced multi-packet send: one descriptor for a run of plain packets.
#pragma once

#ifdef MLXQ_AVX2
#include <immintrin.h>
#endif

#include "burst/plain_packets.h"
#include "wqe.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_VARIANT {

#ifdef MLXQ_AVX2

// Does PlainRun's work on four packets at once, while they have the latest key. Returns how many
// it took, and adds their lengths to `bytes`.
MLXQ_INLINE size_t point_at_fours(const TxRing& ring, uint64_t flags, rte_mbuf* const* packets,
                                  size_t limit, uint8_t* units, uint64_t& bytes) {
    static_assert(offsetof(rte_mbuf, data_off) == offsetof(rte_mbuf, rearm_data) &&
                  offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, rearm_data) + 4 &&
                  offsetof(rte_mbuf, ol_flags) == offsetof(rte_mbuf, rearm_data) + 8);
    const auto all = [](uint64_t value) { return _mm256_set1_epi64x(value); };
    const Region& region = ring.keys.latest();
    const __m256i start = all(region.start);
    const __m256i end = all(region.end);
    const __m256i key = all(uint64_t{region.key} << 32);
    const __m256i wanted = _mm256_unpacklo_epi64(all(1ULL << 32), all(flags));
    const __m256i checked = _mm256_unpacklo_epi64(all(0xffffULL << 32), all(ring.flag_mask));
    const __m256i swap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8));
    __m256i sums = _mm256_setzero_si256();

    size_t count = 0;
    for (; count + 4 <= limit; count += 4) {
        // 16 bytes of each of two mbufs. Unpacking two of those orders the packets 0, 2, 1, 3.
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
            four(offsetof(rte_mbuf, buf_addr)) + (_mm256_unpacklo_epi64(low, high) & all(0xffff));
        const __m256i lengths = four(offsetof(rte_mbuf, data_len)) & all(0xffff);

        const __m256i negative_if_unfit =
            (addresses - start) | (end - addresses - lengths) | (lengths - all(min_send_length));
        if (_mm256_movemask_pd(_mm256_castsi256_pd(negative_if_unfit)) != 0 ||
            _mm256_testz_si256((low ^ wanted) | (high ^ wanted), checked) == 0) [[unlikely]] {
            break;
        }
        store(units + count * unit_size,
              _mm256_shuffle_epi8(_mm256_unpacklo_epi64(lengths | key, addresses), swap));
        store(units + (count + 2) * unit_size,
              _mm256_shuffle_epi8(_mm256_unpackhi_epi64(lengths | key, addresses), swap));
        sums += lengths;
    }
    const __m128i halves = _mm256_castsi256_si128(sums) + _mm256_extracti128_si256(sums, 1);
    bytes += halves[0] + halves[1];
    return count;
}

#endif

MLXQ_INLINE unsigned packets_per_descriptor(const TxRing& ring, unsigned offered) {
    return std::min({offered, ring.signal_interval, max_packets_per_descriptor});
}

MLXQ_INLINE unsigned post_pointers(TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    if (ring.free_blocks() == 0) [[unlikely]] {
        return 0;
    }
    const unsigned limit =
        std::min(packets_per_descriptor(ring, offered), free_units(ring) - head_units);
    uint8_t* wqe = open_descriptor(ring, head_units + limit);
    uint8_t* units = wqe + head_units * unit_size;
    const uint64_t flags = packets[0]->ol_flags & ring.flag_mask;

    uint64_t bytes = 0;
    unsigned count = 0;
#ifdef MLXQ_AVX2
    if (limit >= 4) {
        count = point_at_fours(ring, flags, packets, limit, units, bytes);
        units += count * unit_size;
    }
#endif
    if (count != limit) {
        PlainRun run(ring, *packets[0]);
        count += run.for_each(packets + count, limit - count, [&](size_t index, Buffer buffer) {
            store_pointer(units + index * unit_size, buffer.address, buffer.length, buffer.key);
            return true;
        });
        bytes += run.bytes();
    }
    if (count != 0) {
        write_ethernet(wqe, flags == 0 ? 0 : checksum_bits(flags), 0, 0);
        close_descriptor(ring, wqe, count == 1 ? uint8_t{MLX5_OPCODE_SEND} : opcode_multi_packet,
                         head_units + count);
        ring.count_sent(count, bytes);
    }
    return count;
}

// Copies at least 16 bytes, with no call and none read or written past the end.
MLXQ_INLINE void copy_frame(uint8_t* to, Buffer buffer) {
    const auto* from = reinterpret_cast<const uint8_t*>(buffer.address);
    const auto copy_in = [&]<size_t step>() {
        for (size_t at = 0; at + step < buffer.length; at += step) {
            std::memcpy(to + at, from + at, step);
            asm("");  // Or the compiler turns the loop back into a call.
        }
        std::memcpy(to + buffer.length - step, from + buffer.length - step, step);
    };
    if (buffer.length >= 32) [[likely]] {
        copy_in.template operator()<32>();
    } else {
        copy_in.template operator()<16>();
    }
}

// Short packets are copied into the descriptor, and the others are pointed at.
MLXQ_INLINE unsigned post_inlined(TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const unsigned room = std::min(free_units(ring), max_units);
    const unsigned longest = ring.inline_multi;
    uint8_t* wqe = open_descriptor(ring, room);
    unsigned used = head_units;

    PlainRun run(ring, *packets[0]);
    const unsigned count =
        run.for_each(packets, packets_per_descriptor(ring, offered), [&](size_t, Buffer buffer) {
            uint8_t* unit = wqe + used * unit_size;
            if (buffer.length <= longest) {
                const unsigned units = units_for(sizeof(uint32_t) + buffer.length);
                if (used + units > room) {
                    return false;
                }
                store_be32(unit, MLX5_INLINE_SEG | buffer.length);
                copy_frame(unit + sizeof(uint32_t), buffer);
                used += units;
                return true;
            }
            if (used >= room) {
                return false;
            }
            store_pointer(unit, buffer.address, buffer.length, buffer.key);
            ++used;
            return true;
        });
    if (count != 0) {
        write_ethernet(wqe, checksum_bits(run.flags()), 0, 0);
        close_descriptor(ring, wqe, opcode_multi_packet, used);
        ring.count_sent(count, run.bytes());
    }
    return count;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx5
