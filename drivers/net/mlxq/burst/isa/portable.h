// The bursts' three primitives in plain C++, for any processor.
#pragma once

#include "burst/common/mbuf_fields.h"

namespace mlxq {
inline namespace portable {

// Fills the Rx fields of mbufs from CQEs, and adds up their lengths.
template <bool with_hash>
class MbufWriter {
public:
    explicit MbufWriter(const RearmData& rearm) : rearm_(rearm) {}

    // The CQE's length and hash are big-endian words. A hash of 0 means that the card made none.
    template <typename Cqe>
    MLXQ_INLINE void write(rte_mbuf* mbuf, const TypeAndFlags& type, const uint8_t* cqe) {
        const uint32_t size = load_be32(cqe + Cqe::length_at);
        const uint32_t value = with_hash ? load_be32(cqe + Cqe::hash_at) : 0;
        prefetch_for_store(mbuf);
        store(&mbuf->rearm_data, rearm_.rearm_data);
        mbuf->ol_flags =
            rearm_.ol_flags | type.ol_flags | (value != 0 ? RTE_MBUF_F_RX_RSS_HASH : 0);
        mbuf->packet_type = type.packet_type;
        mbuf->pkt_len = size;
        store(&mbuf->data_len, uint64_t{value} << 32 | size);  // With vlan_tci and the hash.
        bytes_ += size;
    }

    // The mini-CQEs of a compressed session share one type. Each is a hash and then a length.
    MLXQ_INLINE void set_type(const TypeAndFlags& type) { type_ = type; }
    MLXQ_INLINE void write_mini(rte_mbuf* mbuf, const uint8_t* mini) {
        write<MiniCqe>(mbuf, type_, mini);
    }

    uint32_t bytes() const { return bytes_; }

private:
    struct MiniCqe {
        static constexpr size_t hash_at = 0;
        static constexpr size_t length_at = 4;
    };

    static_assert(offsetof(rte_mbuf, hash) == offsetof(rte_mbuf, data_len) + 4);

    RearmData rearm_;
    TypeAndFlags type_{};
    uint32_t bytes_ = 0;
};

// Points Rx data segments at buffers that lie `offset` bytes from their mbufs, without reading
// those. The segments all hold the same length and lkey already.
template <SegmentFormat format>
MLXQ_INLINE void point_at_rx_buffers(uint8_t* segments, rte_mbuf* const* mbufs, size_t count,
                                     uint32_t offset) {
#pragma GCC unroll 4
    for (size_t index = 0; index < count; ++index) {
        store_address<format>(segments + index * ds_size,
                              reinterpret_cast<uintptr_t>(mbufs[index]) + offset);
    }
}

// Writes the Tx data segments of plain packets, four at a time, and adds up their lengths.
class SegmentWriter {
public:
    MLXQ_INLINE explicit SegmentWriter(const PlainTest& test) : test_(test) {}

    // The segments lie `stride` bytes apart. Returns false unless all four pass the test, and the
    // segments are then undefined.
    template <SegmentFormat format, size_t stride>
    MLXQ_INLINE bool write_four(uint8_t* segments, rte_mbuf* const* packets) {
        uint64_t bytes = bytes_;
#pragma GCC unroll 4
        for (size_t index = 0; index < 4; ++index) {
            const Buffer buffer = test_.buffer_of(*packets[index]);
            if (!test_.passes(*packets[index], buffer)) {
                return false;
            }
            store_data_segment<format>(segments + index * stride, buffer);
            bytes += buffer.length;
        }
        bytes_ = bytes;
        return true;
    }

    uint64_t bytes() const {
        return bytes_;
    }

private:
    PlainTest test_;
    uint64_t bytes_ = 0;
};

}  // namespace portable
}  // namespace mlxq
