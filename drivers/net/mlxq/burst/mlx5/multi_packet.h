// Enhanced multi-packet send: one descriptor for a run of plain packets.
#pragma once

#include "burst/plain_packets.h"
#include "wqe.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_VARIANT {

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
    PlainRun run(ring, *packets[0]);
    const unsigned count =
        run.point_at<Layout::card>(packets, limit, wqe + head_units * unit_size, [](size_t) {});
    if (count != 0) {
        write_ethernet(wqe, run.flags() == 0 ? 0 : checksum_bits(run.flags()), 0, 0);
        close_descriptor(ring, wqe, count == 1 ? uint8_t{MLX5_OPCODE_SEND} : opcode_multi_packet,
                         head_units + count);
        ring.count_sent(count, run.bytes());
        ring.hold(packets, count);
    }
    return count;
}

// For bursts that copy from frames, which the card wrote and no cache may hold.
MLXQ_INLINE void prefetch_later_frame(rte_mbuf* const* packets, size_t index, size_t limit) {
    constexpr size_t ahead = 4;
    if (index + ahead < limit) {
        rte_prefetch0(rte_pktmbuf_mtod(packets[index + ahead], void*));
    }
}

// Short packets are copied into the descriptor, and the others are pointed at.
MLXQ_INLINE unsigned post_inlined(TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const unsigned room = std::min(free_units(ring), max_units);
    const unsigned longest = ring.inline_multi;
    uint8_t* wqe = open_descriptor(ring, room);
    unsigned used = head_units;
    unsigned pointers = 0;

    PlainRun run(ring, *packets[0]);
    const unsigned limit = packets_per_descriptor(ring, offered);
    const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
        uint8_t* unit = wqe + used * unit_size;
        if (buffer.length <= longest) {
            const unsigned units = units_for(sizeof(uint32_t) + buffer.length);
            if (used + units > room) {
                return false;
            }
            prefetch_later_frame(packets, index, offered);
            store_be32(unit, MLX5_INLINE_SEG | buffer.length);
            copy_short(unit + sizeof(uint32_t), buffer.bytes(), buffer.length);
            used += units;
            return true;
        }
        if (used >= room) {
            return false;
        }
        store_unit(unit, buffer);
        ++used;
        ++pointers;
        return true;
    });
    if (count != 0) {
        write_ethernet(wqe, checksum_bits(run.flags()), 0, 0);
        close_descriptor(ring, wqe, opcode_multi_packet, used);
        ring.count_sent(count, run.bytes());
        if (pointers == 0) {
            ring.free_inlined(packets, count);
        } else if (pointers == count) {
            ring.hold(packets, count);
        } else {
            ring.hold_or_free(packets, count, longest);
        }
    }
    return count;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx5
