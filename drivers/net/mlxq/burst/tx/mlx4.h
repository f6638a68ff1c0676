// Sends on ConnectX-3. The WQE is mlx4_wqe_ctrl_seg, mlx4_wqe_lso_seg and mlx4_wqe_data_seg in
// rdma-core's mlx4dv.h. All is big-endian.
//
//    0  owner_opcode  bit 31: owner; 27-28: inner checksums; 6: reread the header; 0-4: opcode
//    4  reserved (3), and fence_size: the WQE's size in DS
//    8  srcrb_flags   checksums and the CQE request; with SR-IOV, the destination MAC's bytes 0-1
//   12  imm           with SR-IOV, its bytes 2-5
//   16  with LSO only: the MSS (2), the header's length (2) and the header, padded to a DS
//       and then a data segment for each buffer
//
// The SQ has no producer index: the card may run a WQE as soon as its first word has this lap's
// owner bit. So that word is written last, and the newest WQE's is held back until the burst knows
// whether to signal it.
#pragma once

#include <infiniband/mlx4dv.h>

#include "direct_ring.h"
#include "frame.h"
#include "plain_run.h"

namespace mlxq::mlx4 {

constexpr unsigned max_ds = 32;
constexpr uint32_t opcode_nop = 0;  // MLX4_OPCODE_NOP in Linux's mlx4/device.h.

inline namespace MLXQ_ISA {

// The words of a control segment that depend on a packet's offloads.
struct Control {
    uint32_t opcode = MLX4_OPCODE_SEND;
    uint32_t flags = MLX4_WQE_CTRL_SOLICIT;  // On raw Ethernet this means no InfiniBand CRC.

    MLXQ_INLINE explicit Control(uint64_t offloads) {
        constexpr uint32_t inner_ip = 1 << 28;
        constexpr uint32_t inner_l4 = 1 << 27;
        if (offloads == 0) {
            return;
        }
        const bool ip = (offloads & RTE_MBUF_F_TX_IP_CKSUM) != 0;
        const bool l4 = (offloads & l4_checksum_flag) != 0;
        if ((offloads & RTE_MBUF_F_TX_OUTER_IP_CKSUM) != 0) {
            flags |= MLX4_WQE_CTRL_IP_HDR_CSUM;
        }
        if ((offloads & RTE_MBUF_F_TX_TUNNEL_MASK) != 0) {
            opcode |= (ip || l4 ? inner_ip : 0) | (l4 ? inner_l4 : 0);
        } else {
            flags |=
                (ip || l4 ? MLX4_WQE_CTRL_IP_HDR_CSUM : 0) | (l4 ? MLX4_WQE_CTRL_TCP_UDP_CSUM : 0);
        }
    }

    // Writes all but the first word. `destination` is null except with SR-IOV.
    MLXQ_INLINE void write(uint8_t* wqe, unsigned ds_count, const void* destination) const {
        store_be32(wqe + 4, ds_count);
        store(wqe + 8, uint64_t{__builtin_bswap32(flags)});
        if (destination != nullptr) {
            std::memcpy(wqe + 8, destination, 2);
            std::memcpy(wqe + 12, static_cast<const uint8_t*>(destination) + 2, 4);
        }
    }
};

MLXQ_INLINE uint32_t owner_bit(const DirectTxRing& ring, uint32_t at) {
    return (at & (ring.wqebb_mask + 1)) != 0 ? 1U << 31 : 0;
}

MLXQ_INLINE void write_first_word(uint8_t* wqebb, uint32_t value) {
    __atomic_store_n(reinterpret_cast<rte_be32_t*>(wqebb), rte_cpu_to_be_32(value),
                     __ATOMIC_RELAXED);
}

MLXQ_INLINE void hand_over_held(Mlx4TxRing& ring) {
    order_wqe_before_handover();
    if (ring.holds_word) {
        write_first_word(ring.last_wqe, ring.held_word);
        ring.holds_word = false;
    }
}

// Makes the WQE at the head the newest, whose first word is still to be written.
MLXQ_INLINE void hold_back(Mlx4TxRing& ring, uint32_t opcode, unsigned wqebbs) {
    ring.last_wqe = ring.wqebb(ring.wqebb_head);
    ring.held_word = opcode | owner_bit(ring, ring.wqebb_head);
    ring.wqebb_head += wqebbs;
    ring.holds_word = true;
}

// Copies the staged WQE into the SQ. Each WQEBB's first word tells the card's prefetcher that the
// rest of that WQEBB is valid, so it is written after the rest.
MLXQ_INLINE void post_staged(Mlx4TxRing& ring, uint32_t opcode, unsigned ds_count) {
    constexpr size_t word = sizeof(uint32_t);
    const size_t size = size_t{wqebbs_for(ds_count)} * wqebb_size;
    uint8_t* const sq = ring.wqebbs;
    const size_t first = size_t{ring.wqebb_head} * wqebb_size;
    const size_t mask = size_t{ring.wqebb_mask} * wqebb_size;
    for (size_t at = 0; at != size; at += wqebb_size) {
        copy_short(sq + ((first + at) & mask) + word, ring.staging + at + word, wqebb_size - word);
    }
    hand_over_held(ring);
    for (size_t at = size - wqebb_size; at != 0; at -= wqebb_size) {
        write_first_word(sq + ((first + at) & mask), load_be32(ring.staging + at));
    }
    hold_back(ring, opcode, size / wqebb_size);
}

struct Sender {
    using Ring = Mlx4TxRing;

    static Control offloads_of(const Mlx4TxRing&, uint64_t flags) { return Control(flags); }

    static constexpr uint64_t frame_flags = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN;

    static bool can_point_at_all(const Mlx4TxRing&) { return true; }

    // Each plain packet takes one WQEBB: a control segment and a data segment.
    MLXQ_INLINE static void post_buffer(Mlx4TxRing& ring, Buffer buffer, uint64_t flags) {
        const Control control(flags);
        uint8_t* wqe = ring.wqebb(ring.wqebb_head);
        control.write(wqe, 2, ring.repeat_destination ? buffer.bytes() : nullptr);
        store_data_segment(wqe + ds_size, buffer);
        hand_over_held(ring);
        hold_back(ring, control.opcode, 1);
    }

    MLXQ_LOOP static Posted post_plain(Mlx4TxRing& ring, rte_mbuf* const* packets,
                                       unsigned offered) {
        const unsigned limit =
            std::min({offered, ring.until_signal(), ring.free_wqebbs(), ring.wqebbs_until_end()});
        uint8_t* wqebbs = ring.wqebb(ring.wqebb_head);
        PlainRun run(ring, *packets[0]);
        const unsigned count =
            run.write_segments<SegmentFormat::wqe, wqebb_size>(wqebbs + ds_size, packets, limit);
        if (count == 0) {
            return {};
        }
        const Control control(run.flags());
        const bool has_sriov = ring.repeat_destination;
#pragma GCC unroll 4
        for (size_t index = 0; index < count; ++index) {
            control.write(wqebbs + index * wqebb_size, 2,
                          has_sriov ? rte_pktmbuf_mtod(packets[index], void*) : nullptr);
        }
        hand_over_held(ring);
        const uint32_t word = control.opcode | owner_bit(ring, ring.wqebb_head);
#pragma GCC unroll 4
        for (size_t index = 0; index < count - 1; ++index) {
            write_first_word(wqebbs + index * wqebb_size, word);
        }
        ring.wqebb_head += count - 1;
        hold_back(ring, control.opcode, 1);
        ring.count_sent(count, run.bytes());
        return {count};
    }

    // `place` is the packet's place in its run, which starts at `ring.head`.
    MLXQ_INLINE static Outcome post_frame(Mlx4TxRing& ring, const rte_mbuf& packet, Frame& frame,
                                          Control control, unsigned place) {
        constexpr uint32_t reread = 1 << 6;  // net/mlx4's MLX4_WQE_CTRL_RR, which it sets for LSO.
        uint8_t* wqe = ring.staging;
        const unsigned length = frame.header_length();
        auto* start = rte_pktmbuf_mtod(&packet, uint8_t*);
        unsigned ds_count = 1;
        if (frame.mss() != 0) {
            control.opcode ^= MLX4_OPCODE_SEND ^ (MLX4_OPCODE_LSO | reread);
            store_be32(wqe + ds_size, frame.mss() << 16 | length);
            frame.copy_header(start = wqe + ds_size + sizeof(uint32_t));
            ds_count += ds_for(sizeof(uint32_t) + length);
        } else if (length != 0) {
            frame.copy_header(start = ring.scratch_of(ring.head + place));
            store_data_segment(wqe + ds_size,
                               {reinterpret_cast<uintptr_t>(start), length, ring.scratch_lkey});
            ++ds_count;
        }
        const uint8_t* end =
            frame.write_segments(ring.lkeys, wqe + ds_count * ds_size, wqe + max_ds * ds_size);
        if (end == nullptr) [[unlikely]] {
            return Outcome::unsendable;
        }
        ds_count = ds_between(wqe, end);
        if (wqebbs_for(ds_count) > ring.free_wqebbs()) {
            return Outcome::ring_full;
        }
        control.write(wqe, ds_count, ring.repeat_destination ? start : nullptr);
        post_staged(ring, control.opcode, ds_count);
        return Outcome::posted;
    }

    static bool post_nop(Mlx4TxRing& ring) {
        if (ring.free_wqebbs() == 0) {
            return false;
        }
        Control(0).write(ring.staging, 1, nullptr);
        post_staged(ring, opcode_nop, 1);
        return true;
    }

    static void request_cqe(uint8_t* wqe) {
        wqe[offsetof(mlx4_wqe_ctrl_seg, srcrb_flags) + 3] |= MLX4_WQE_CTRL_CQ_UPDATE;
    }

    static void ring_doorbell(Mlx4TxRing& ring) {
        hand_over_held(ring);
        write_doorbell(send_doorbells[ring.port][ring.queue],
                       __builtin_bswap32(ring.qp_number << 8), false);
    }

    // Stamps used WQEBBs, so that the card takes them neither for WQEs of the next lap nor for data
    // segments.
    static void reclaim_wqebbs(DirectTxRing& ring, uint32_t end) {
        while (ring.wqebb_tail != end) {
            const uint32_t at = ring.wqebb_tail;
            const size_t count = std::min(end - at, ring.wqebb_mask + 1 - (at & ring.wqebb_mask));
            const uint32_t stamp = 0x7fffffff | owner_bit(ring, at);
            uint8_t* wqebbs = ring.wqebb(at);
#pragma GCC unroll 4
            for (size_t index = 0; index < count; ++index) {
                write_first_word(wqebbs + index * wqebb_size, stamp);
            }
            ring.wqebb_tail += count;
        }
    }

    // Reads back how many packets and WQEBBs the WQE at `at` has.
    static SendPosition measure_wqe(const DirectTxRing& ring, uint32_t at) {
        const unsigned ds_count = ring.wqebb(at)[offsetof(mlx4_wqe_ctrl_seg, fence_size)] & 0x3f;
        return {ds_count == 1 ? 0U : 1U, wqebbs_for(ds_count)};  // Only a NOP is that short.
    }
};

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx4
