// Enhanced multi-packet send (eMPW), from ConnectX-5 on: one WQE for a run of plain packets.
#pragma once

#include <rte_prefetch.h>

#include "mlx5_wqe.h"
#include "plain_run.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_ISA {

constexpr unsigned most_packets = 32;  // In one WQE, as in net/mlx5.

MLXQ_INLINE unsigned packets_per_wqe(const TxRing& ring, unsigned offered) {
    return std::min({offered, ring.signal_interval, most_packets});
}

// With several queues or long rings, the SQ has left the cache by its next lap, and the doorbell's
// fence would wait for those misses. So each WQE prefetches the room for the one after it.
MLXQ_INLINE void prefetch_next_wqe(const uint8_t* wqe) {
    constexpr size_t wqebbs = wqebbs_for(head_ds + most_packets);
    repeat<wqebbs>([&](size_t index) { rte_prefetch0(wqe + (wqebbs + index) * wqebb_size); });
}

// Each packet gets a data segment that points at it.
MLXQ_INLINE Posted post_pointers(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    if (ring.free_wqebbs() == 0) [[unlikely]] {
        return {};
    }
    const unsigned limit = std::min(packets_per_wqe(ring, offered), free_ds(ring) - head_ds);
    uint8_t* wqe = begin_wqe(ring, head_ds + limit);
    prefetch_next_wqe(wqe);
    PlainRun run(ring, *packets[0]);
    const unsigned count =
        run.write_segments<SegmentFormat::wqe>(wqe + head_ds * ds_size, packets, limit);
    if (count != 0) {
        write_ethernet_segment(wqe, offload_word(ring, run.flags()), 0, 0);
        finish_wqe(ring, wqe, count == 1 ? uint8_t{MLX5_OPCODE_SEND} : opcode_multi_packet,
                   head_ds + count);
        ring.count_sent(count, run.bytes());
    }
    return {count};
}

// Inlining reads the frame itself, which the card wrote by DMA and so may be in no cache. It is
// prefetched this many packets before.
constexpr size_t frames_ahead = 4;

// Fills one WQE with the buffers from `next` on, and returns the first that it had no room for.
// Short ones are copied, and the others are pointed at.
MLXQ_INLINE const ibv_sge* post_inlined_wqe(Mlx5TxRing& ring, const ibv_sge* next,
                                            const ibv_sge* end, uint64_t offloads,
                                            Outcome& outcome) {
    const size_t longest = ring.inline_multi;
    const unsigned room = std::min(free_ds(ring), max_ds);
    uint8_t* const wqe = begin_wqe(ring, room);
    uint8_t* const limit = wqe + size_t{room} * ds_size;
    uint8_t* segment = wqe + head_ds * ds_size;
    for (; next != end; ++next) {
        const size_t length = next->length;
        const size_t size =
            length <= longest ? RTE_ALIGN_CEIL(sizeof(uint32_t) + length, ds_size) : ds_size;
        if (segment + size > limit) [[unlikely]] {
            break;
        }
        if (length <= longest) [[likely]] {
            rte_prefetch0(reinterpret_cast<const void*>(next[frames_ahead].addr));
            store_be32(segment, MLX5_INLINE_SEG | length);
            copy_short(segment + sizeof(uint32_t), reinterpret_cast<const uint8_t*>(next->addr),
                       length);
        } else {
            store_data_segment(segment, {next->addr, next->length, next->lkey});
            outcome = Outcome::posted;
        }
        segment += size;
    }
    if (const unsigned ds_count = ds_between(wqe, segment); ds_count != head_ds) {
        write_ethernet_segment(wqe, offloads, 0, 0);
        finish_wqe(ring, wqe, opcode_multi_packet, ds_count);
    }
    return next;
}

// Tests a run and finds its buffers four at a time, and then fills as many WQEs as those take.
MLXQ_LOOP inline Posted post_inlined(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    ibv_sge buffers[most_packets + frames_ahead];
    PlainRun run(ring, *packets[0]);
    const size_t count = run.write_segments<SegmentFormat::sge>(
        reinterpret_cast<uint8_t*>(buffers), packets, packets_per_wqe(ring, offered));
    const ibv_sge* const end = buffers + count;
    // The last packets' prefetches need addresses too.
    repeat<frames_ahead>(
        [&](size_t index) { buffers[count + index].addr = reinterpret_cast<uintptr_t>(buffers); });

    Outcome outcome = Outcome::inlined;
    const ibv_sge* next = buffers;
    for (const ibv_sge* before = nullptr;
         next != end && next != before && ring.free_wqebbs() != 0;) {
        before = next;
        next = post_inlined_wqe(ring, next, end, offload_word(ring, run.flags()), outcome);
    }
    const auto posted = static_cast<uint32_t>(next - buffers);
    uint64_t bytes = run.bytes();
    for (; next != end; ++next) {
        bytes -= next->length;
    }
    ring.count_sent(posted, bytes);
    return {posted, outcome};
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx5
