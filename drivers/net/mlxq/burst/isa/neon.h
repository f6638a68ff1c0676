// The bursts' three primitives with NEON. portable.h says what each does.
#pragma once

#include <arm_neon.h>

#include "burst/common/mbuf_fields.h"

namespace mlxq {
inline namespace neon {

// The bytes of `words` that each byte of `places` names, or 0 where it names none.
template <typename Words>
MLXQ_INLINE uint32x4_t shuffle(Words words, uint32x4_t places) {
    return vreinterpretq_u32_u8(
        vqtbl1q_u8(reinterpret_cast<uint8x16_t>(words), vreinterpretq_u8_u32(places)));
}

// One store of a pair of registers fills all of an mbuf's Rx fields:
//
//   | rearm_data (8) | ol_flags (8) |   | packet_type | pkt_len | data_len, vlan_tci | hash.rss |
template <bool with_hash>
class MbufWriter {
public:
    explicit MbufWriter(const RearmData& rearm) : head_(load<uint32x4_t>(&rearm)) {}

    template <typename Cqe>
    MLXQ_INLINE void write(rte_mbuf* mbuf, const TypeAndFlags& type, const uint8_t* cqe) {
        uint32x4_t words = vcombine_u32(load<uint32x2_t>(&type), vdup_n_u32(0));
        words = vsetq_lane_u32(load<uint32_t>(cqe + Cqe::length_at), words, 3);
        if constexpr (with_hash) {
            words = vsetq_lane_u32(load<uint32_t>(cqe + Cqe::hash_at), words, 2);
        }
        finish(mbuf, head_ | shuffle(words, flag_bytes), shuffle(words, type_bytes & length_bytes));
    }

    MLXQ_INLINE void set_type(const TypeAndFlags& type) {
        head_ |= uint32x4_t{0, 0, type.ol_flags, 0};
        type_ = uint32x4_t{type.packet_type, 0, 0, 0};
    }

    MLXQ_INLINE void write_mini(rte_mbuf* mbuf, const uint8_t* mini) {
        finish(mbuf, head_, type_ | shuffle(vdupq_n_u64(load<uint64_t>(mini)), length_bytes));
    }

    uint32_t bytes() const { return vgetq_lane_u32(sums_, 1); }

private:
    static constexpr size_t start = offsetof(rte_mbuf, rearm_data);
    static_assert(offsetof(rte_mbuf, ol_flags) == start + 8 &&
                  offsetof(rte_mbuf, packet_type) == start + 16 &&
                  offsetof(rte_mbuf, pkt_len) == start + 20 &&
                  offsetof(rte_mbuf, data_len) == start + 24 &&
                  offsetof(rte_mbuf, hash) == start + 28);

    // These shuffle the words {ol_flags, packet_type, hash, length} into the mbuf's fields. They
    // also swap the bytes of the last two.
    static constexpr uint32_t none = UINT32_MAX;
    static constexpr uint32x4_t flag_bytes{none, none, 0x03020100, none};
    static constexpr uint32x4_t type_bytes{0x07060504, none, none, none};
    static constexpr uint32x4_t length_bytes{none, 0x0c0d0e0f, 0xffff0e0f,
                                             with_hash ? 0x08090a0b : none};

    MLXQ_INLINE void finish(rte_mbuf* mbuf, uint32x4_t head, uint32x4_t fields) {
        if constexpr (with_hash) {
            const uint32x4_t hash = vdupq_laneq_u32(fields, 3);
            head |= vtstq_u32(hash, hash) & uint32x4_t{0, 0, RTE_MBUF_F_RX_RSS_HASH, 0};
        }
        prefetch_for_store(mbuf);
        store(&mbuf->rearm_data, head);
        store(&mbuf->packet_type, fields);
        sums_ += fields;
    }

    uint32x4_t head_;
    uint32x4_t type_{};
    uint32x4_t sums_{};
};

template <SegmentFormat format, size_t stride = ds_size>
MLXQ_INLINE void store_two_segments(uint8_t* to, uint64x2_t addresses,
                                    uint64x2_t lengths_and_lkeys) {
    if constexpr (format == SegmentFormat::wqe) {
        constexpr uint32x4_t swap{0x00010203, 0x04050607, 0x0c0d0e0f, 0x08090a0b};
        store(to, shuffle(vzip1q_u64(lengths_and_lkeys, addresses), swap));
        store(to + stride, shuffle(vzip2q_u64(lengths_and_lkeys, addresses), swap));
    } else {
        store(to, vzip1q_u64(addresses, lengths_and_lkeys));
        store(to + stride, vzip2q_u64(addresses, lengths_and_lkeys));
    }
}

template <SegmentFormat format>
MLXQ_INLINE void point_at_rx_buffers(uint8_t* segments, rte_mbuf* const* mbufs, size_t count,
                                     uint32_t offset) {
    constexpr bool is_wqe = format == SegmentFormat::wqe;
    const uint64x2_t rest = vdupq_n_u64(load<uint64_t>(segments + (is_wqe ? 0 : 8)));
    const auto point_two = [&](size_t first) {
        const uint64x2_t two = load<uint64x2_t>(mbufs + first) + vdupq_n_u64(offset);
        const uint64x2_t swapped = vreinterpretq_u64_u8(vrev64q_u8(vreinterpretq_u8_u64(two)));
        const uint64x2_t low = is_wqe ? rest : two;
        const uint64x2_t high = is_wqe ? swapped : rest;
        store(segments + first * ds_size, vzip1q_u64(low, high));
        store(segments + (first + 1) * ds_size, vzip2q_u64(low, high));
    };
    size_t index = 0;
    for (; index + 4 <= count; index += 4) {
        point_two(index);
        point_two(index + 2);
    }
    for (; index < count; ++index) {
        store_address<format>(segments + index * ds_size,
                              reinterpret_cast<uintptr_t>(mbufs[index]) + offset);
    }
}

// It makes the checks of PlainTest::passes on four packets at once, as two pairs.
class SegmentWriter {
public:
    MLXQ_INLINE explicit SegmentWriter(const PlainTest& test)
        : start_(vdupq_n_u64(test.range.start)),
          end_(vdupq_n_u64(test.range.end)),
          lkey_(vdupq_n_u64(uint64_t{test.range.lkey} << 32)),
          wanted_{uint64_t{1} << 32, test.flags},
          checked_{uint64_t{UINT16_MAX} << 32, test.flag_mask} {}

    template <SegmentFormat format, size_t stride>
    MLXQ_INLINE bool write_four(uint8_t* segments, rte_mbuf* const* packets) {
        const Pair low = read_pair(packets[0], packets[1]);
        const Pair high = read_pair(packets[2], packets[3]);
        const uint64x2_t unfit = (low.negative_if_unfit | high.negative_if_unfit) >> 63 |
                                 ((low.unwanted | high.unwanted) & checked_);
        if (vmaxvq_u32(vreinterpretq_u32_u64(unfit)) != 0) [[unlikely]] {
            return false;
        }
        store_two_segments<format, stride>(segments, low.addresses, low.lengths | lkey_);
        store_two_segments<format, stride>(segments + 2 * stride, high.addresses,
                                           high.lengths | lkey_);
        sums_ += low.lengths + high.lengths;
        return true;
    }

    MLXQ_INLINE uint64_t bytes() const { return vaddvq_u64(sums_); }

private:
    static_assert(offsetof(rte_mbuf, data_off) == offsetof(rte_mbuf, rearm_data) &&
                  offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, rearm_data) + 4);

    struct Pair {
        uint64x2_t addresses;
        uint64x2_t lengths;
        uint64x2_t negative_if_unfit;
        uint64x2_t unwanted;  // The bits in which either mbuf differs from `wanted_`.
    };

    MLXQ_INLINE Pair read_pair(const rte_mbuf* one, const rte_mbuf* other) const {
        const auto at = [](const rte_mbuf* mbuf, size_t offset) {
            return load<uint64x2_t>(reinterpret_cast<const char*>(mbuf) + offset);
        };
        const auto both = [&](size_t offset) {
            return vzip1q_u64(at(one, offset), at(other, offset));
        };
        constexpr size_t rearm = offsetof(rte_mbuf, rearm_data);
        const uint64x2_t addresses =
            both(offsetof(rte_mbuf, buf_addr)) + (both(rearm) & UINT16_MAX);
        const uint64x2_t lengths = both(offsetof(rte_mbuf, data_len)) & UINT16_MAX;
        return {addresses, lengths,
                (addresses - start_) | (end_ - addresses - lengths) | (lengths - min_send_length),
                (at(one, rearm) ^ wanted_) | (at(other, rearm) ^ wanted_)};
    }

    uint64x2_t start_;
    uint64x2_t end_;
    uint64x2_t lkey_;
    uint64x2_t wanted_;   // nb_segs and ol_flags, as they lie in the mbuf from rearm_data on,
    uint64x2_t checked_;  // and the bits of those two that matter.
    uint64x2_t sums_{};
};

}  // namespace neon
}  // namespace mlxq
