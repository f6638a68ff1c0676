// Enhanced multi-packet send (eMPW), from ConnectX-5 on: one WQE for a run of plain packets.
#pragma once

#include "mlx5_wqe.h"
#include "plain_run.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_ISA {

MLXQ_INLINE unsigned packets_per_wqe(const TxRing& ring, unsigned offered) {
    constexpr unsigned most = 32;  // As in net/mlx5.
    return std::min({offered, ring.signal_interval, most});
}

// Each packet gets a data segment that points at it.
MLXQ_INLINE unsigned post_pointers(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    if (ring.free_wqebbs() == 0) [[unlikely]] {
        return 0;
    }
    const unsigned limit = std::min(packets_per_wqe(ring, offered), free_ds(ring) - head_ds);
    uint8_t* wqe = begin_wqe(ring, head_ds + limit);
    PlainRun run(ring, *packets[0]);
    uint8_t* segments = wqe + head_ds * ds_size;
    size_t count = 0;
    uint64_t bytes = 0;
    if (limit >= 4) {
        SegmentWriter writer(run.test());
        while (count + 4 <= limit &&
               writer.write_four<SegmentFormat::wqe>(segments + count * ds_size, packets + count)) {
            count += 4;
        }
        bytes = writer.bytes();
    }
    if (count != limit) {
        const auto write_one = [&](size_t index, Buffer buffer) {
            store_data_segment(segments + index * ds_size, buffer);
            return true;
        };
        count = run.for_each(packets, limit, write_one, count);
    }
    if (count != 0) {
        write_ethernet_segment(wqe, run.flags() == 0 ? 0 : checksum_bits(run.flags()), 0, 0);
        finish_wqe(ring, wqe, count == 1 ? uint8_t{MLX5_OPCODE_SEND} : opcode_multi_packet,
                   head_ds + count);
        ring.count_sent(count, bytes + run.bytes());
    }
    return count;
}

// Inlining reads the frame itself, which the card wrote by DMA and so may be in no cache.
MLXQ_INLINE void prefetch_later_frame(rte_mbuf* const* packets, size_t index, size_t limit) {
    constexpr size_t ahead = 4;
    if (index + ahead < limit) {
        rte_prefetch0(rte_pktmbuf_mtod(packets[index + ahead], void*));
    }
}

// Short packets are copied into the WQE, and the others are pointed at.
MLXQ_INLINE unsigned post_inlined(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const unsigned room = std::min(free_ds(ring), max_ds);
    const unsigned longest = ring.inline_multi;
    uint8_t* wqe = begin_wqe(ring, room);
    unsigned used = head_ds;

    PlainRun run(ring, *packets[0]);
    const unsigned limit = packets_per_wqe(ring, offered);
    const unsigned count = run.for_each(
        packets, limit, [&](size_t index, Buffer buffer) __attribute__((always_inline)) {
            uint8_t* segment = wqe + used * ds_size;
            if (buffer.length <= longest) {
                const unsigned ds_count = ds_for(sizeof(uint32_t) + buffer.length);
                if (used + ds_count > room) {
                    return false;
                }
                prefetch_later_frame(packets, index, offered);
                store_be32(segment, MLX5_INLINE_SEG | buffer.length);
                copy_short(segment + sizeof(uint32_t), buffer.bytes(), buffer.length);
                used += ds_count;
                return true;
            }
            if (used >= room) {
                return false;
            }
            store_data_segment(segment, buffer);
            ++used;
            return true;
        });
    if (count != 0) {
        write_ethernet_segment(wqe, checksum_bits(run.flags()), 0, 0);
        finish_wqe(ring, wqe, opcode_multi_packet, used);
        ring.count_sent(count, run.bytes());
    }
    return count;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx5
