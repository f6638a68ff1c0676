// Enhanced multi-packet send (eMPW), from ConnectX-5 on: one WQE for a run of plain packets.
#pragma once

#include <rte_prefetch.h>

#include <utility>

#include "mlx5_wqe.h"
#include "plain_run.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_ISA {

MLXQ_INLINE unsigned packets_per_wqe(const TxRing& ring, unsigned offered) {
    constexpr unsigned most = 32;  // As in net/mlx5.
    return std::min({offered, ring.signal_interval, most});
}

// Each packet gets a data segment that points at it.
MLXQ_INLINE Posted post_pointers(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    if (ring.free_wqebbs() == 0) [[unlikely]] {
        return {};
    }
    const unsigned limit = std::min(packets_per_wqe(ring, offered), free_ds(ring) - head_ds);
    uint8_t* wqe = begin_wqe(ring, head_ds + limit);
    PlainRun run(ring, *packets[0]);
    const unsigned count =
        run.write_segments<SegmentFormat::wqe>(wqe + head_ds * ds_size, packets, limit);
    if (count != 0) {
        write_ethernet_segment(wqe, checksum_bits(run.flags()), 0, 0);
        finish_wqe(ring, wqe, count == 1 ? uint8_t{MLX5_OPCODE_SEND} : opcode_multi_packet,
                   head_ds + count);
        ring.count_sent(count, run.bytes());
    }
    return {count};
}

// Inlining reads the frame itself, which the card wrote by DMA and so may be in no cache.
MLXQ_INLINE void prefetch_later_frame(rte_mbuf* const* packets, size_t index, size_t limit) {
    constexpr size_t ahead = 4;
    if (index < limit - std::min(limit, ahead)) [[likely]] {
        rte_prefetch0(rte_pktmbuf_mtod(packets[index + ahead], void*));
    }
}

// Short packets are copied into a WQE, and the others are pointed at. A run may fill several WQEs.
MLXQ_LOOP inline Posted post_inlined(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const size_t limit = packets_per_wqe(ring, offered);
    const uint32_t longest = ring.inline_multi;
    PlainRun run(ring, *packets[0]);
    Outcome outcome = Outcome::inlined;
    size_t count = 0;
    for (bool is_full = true; std::exchange(is_full, false) && ring.free_wqebbs() != 0;) {
        const unsigned room = std::min(free_ds(ring), max_ds);
        uint8_t* const wqe = begin_wqe(ring, room);
        uint8_t* const end = wqe + room * ds_size;
        uint8_t* segment = wqe + head_ds * ds_size;
        const auto add = [&](size_t index, Buffer buffer) {
            const bool is_short = buffer.length <= longest;
            const size_t size = is_short ? sizeof(uint32_t) + buffer.length : ds_size;
            if (segment + size > end) [[unlikely]] {
                is_full = true;
                return false;
            }
            if (is_short) [[likely]] {
                prefetch_later_frame(packets, index, limit);
                store_be32(segment, MLX5_INLINE_SEG | buffer.length);
                copy_short(segment + sizeof(uint32_t), buffer.bytes(), buffer.length);
            } else {
                store_data_segment(segment, buffer);
                outcome = Outcome::posted;
            }
            segment += RTE_ALIGN_CEIL(size, ds_size);
            return true;
        };
        const size_t before = std::exchange(count, run.for_each(packets, limit, add, count));
        if (count == before) {
            break;
        }
        write_ethernet_segment(wqe, checksum_bits(run.flags()), 0, 0);
        finish_wqe(ring, wqe, opcode_multi_packet, ds_between(wqe, segment));
    }
    ring.count_sent(count, run.bytes());
    return {static_cast<uint32_t>(count), outcome};
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx5
