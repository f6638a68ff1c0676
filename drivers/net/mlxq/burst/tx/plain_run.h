// Most packets are plain: one segment, not too short, with no offload but checksums. Every path
// sends those in runs that have the same ol_flags, and tests each only by PlainTest.
#pragma once

#include "burst/isa/isa.h"
#include "ring.h"

namespace mlxq {
inline namespace MLXQ_ISA {

class PlainRun {
public:
    // No packet of the run has any of the `excluded` ol_flags.
    MLXQ_INLINE PlainRun(TxRing& ring, const rte_mbuf& first,
                         uint64_t excluded = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN)
        : ring_(ring), flags_(first.ol_flags & ring.flag_mask & ~excluded) {}

    uint64_t flags() const { return flags_; }
    uint64_t bytes() const { return bytes_; }
    MLXQ_INLINE PlainTest test() const {
        const MrRange& range = ring_.lkeys.latest();
        return {{range.start, range.end, range.lkey}, ring_.flag_mask, flags_};
    }

    // Calls `write(index, buffer)` for each packet from `count` on, until one is not of the run or
    // `write` returns false. Returns the index at which it stopped.
    template <typename Write>
    MLXQ_INLINE size_t for_each(rte_mbuf* const* packets, size_t limit, Write write,
                                size_t count = 0) {
        do {
            for (const PlainTest test = this->test(); count != limit; ++count) {
                const Buffer buffer = test.buffer_of(*packets[count]);
                if (!test.passes(*packets[count], buffer) || !write(count, buffer)) [[unlikely]] {
                    break;
                }
                bytes_ += buffer.length;
            }
        } while (count != limit && switch_lkey(ring_.lkeys, *packets[count]));
        return count;
    }

    // Writes a data segment for each packet of the run, `stride` bytes apart, and returns how many.
    // The last few go one at a time, and so do those after a change of lkey.
    template <SegmentFormat format, size_t stride = ds_size>
    MLXQ_INLINE size_t write_segments(uint8_t* segments, rte_mbuf* const* packets, size_t limit) {
        size_t count = 0;
        if (const size_t fours = limit & ~size_t{3}; fours != 0) {
            SegmentWriter writer(test());
            while (writer.write_four<format, stride>(segments + count * stride, packets + count) &&
                   (count += 4) != fours) {
            }
            bytes_ += writer.bytes();
        }
        const auto write_one = [&](size_t index, Buffer buffer) {
            store_data_segment<format>(segments + index * stride, buffer);
            return true;
        };
        return count == limit ? count : for_each(packets, limit, write_one, count);
    }

private:
    // Returns true if the packet needs another lkey than the latest, and has one.
    MLXQ_INLINE static bool switch_lkey(LkeyCache& lkeys, const rte_mbuf& packet) {
        const auto address = rte_pktmbuf_mtod(&packet, uintptr_t);
        return packet.data_len != 0 && !lkeys.latest().covers(address, packet.data_len) &&
               lkeys.select(address, packet.data_len);
    }

    TxRing& ring_;
    uint64_t flags_;
    uint64_t bytes_ = 0;
};

}  // namespace MLXQ_ISA
}  // namespace mlxq
