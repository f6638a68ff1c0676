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
    if (ring.held_word != 0) {
        write_first_word(ring.last_wqe, ring.held_word);
        ring.held_word = 0;
    }
}

// Copies the staged WQE into the SQ. Each WQEBB's first word tells the card's prefetcher that the
// rest of that WQEBB is valid, so it is written after the rest.
MLXQ_INLINE void post_staged(Mlx4TxRing& ring, uint32_t opcode, unsigned ds_count) {
    constexpr size_t word = sizeof(uint32_t);
    const unsigned wqebbs = wqebbs_for(ds_count);
    for (unsigned index = 0; index < wqebbs; ++index) {
        std::memcpy(ring.wqebb(ring.wqebb_head + index) + word,
                    ring.staging + index * wqebb_size + word, wqebb_size - word);
    }
    hand_over_held(ring);
    for (unsigned index = wqebbs - 1; index != 0; --index) {
        write_first_word(ring.wqebb(ring.wqebb_head + index),
                         load_be32(ring.staging + index * wqebb_size));
    }
    ring.last_wqe = ring.wqebb(ring.wqebb_head);
    ring.held_word = opcode | owner_bit(ring, ring.wqebb_head);
    ring.wqebb_head += wqebbs;
}

struct Sender {
    using Ring = Mlx4TxRing;

    // Each plain packet takes one WQEBB: a control segment and a data segment.
    MLXQ_INLINE static unsigned post_plain(Mlx4TxRing& ring, rte_mbuf* const* packets,
                                           unsigned offered) {
        const unsigned limit = std::min({offered, ring.signal_interval - ring.unsignalled(),
                                         ring.free_wqebbs(), ring.wqebbs_until_end()});
        uint8_t* wqebbs = ring.wqebb(ring.wqebb_head);
        const bool has_sriov = ring.repeat_destination;
        PlainRun run(ring, *packets[0]);
        const Control control(run.flags());
        const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
            uint8_t* wqe = wqebbs + index * wqebb_size;
            control.write(wqe, 2, has_sriov ? buffer.bytes() : nullptr);
            store_data_segment(wqe + ds_size, buffer);
            return true;
        });
        if (count == 0) {
            return 0;
        }
        hand_over_held(ring);
        const uint32_t word = control.opcode | owner_bit(ring, ring.wqebb_head);
#pragma GCC unroll 4
        for (size_t index = 0; index < count - 1; ++index) {
            write_first_word(wqebbs + index * wqebb_size, word);
        }
        ring.last_wqe = wqebbs + size_t{count - 1} * wqebb_size;
        ring.held_word = word;
        ring.wqebb_head += count;
        ring.count_sent(count, run.bytes());
        return count;
    }

    MLXQ_INLINE static Outcome post_frame(Mlx4TxRing& ring, const rte_mbuf& packet, Frame& frame) {
        constexpr uint32_t reread = 1 << 6;  // net/mlx4's MLX4_WQE_CTRL_RR, which it sets for LSO.
        uint8_t* wqe = ring.staging;
        Control control(frame.flags());
        const unsigned length = frame.header_length();
        auto* start = rte_pktmbuf_mtod(&packet, uint8_t*);
        unsigned ds_count = 1;
        if (frame.mss() != 0) {
            control.opcode ^= MLX4_OPCODE_SEND ^ (MLX4_OPCODE_LSO | reread);
            store_be32(wqe + ds_size, frame.mss() << 16 | length);
            frame.copy_header(start = wqe + ds_size + sizeof(uint32_t));
            ds_count += ds_for(sizeof(uint32_t) + length);
        } else if (length != 0) {
            frame.copy_header(start = ring.scratch_of(ring.head));
            store_data_segment(wqe + ds_size,
                               {reinterpret_cast<uintptr_t>(start), length, ring.scratch_lkey});
            ++ds_count;
        }
        const int buffers = frame.for_each_buffer(
            ring.lkeys, max_ds - ds_count, [&](unsigned index, Buffer buffer) {
                store_data_segment(wqe + (ds_count + index) * ds_size, buffer);
            });
        if (buffers < 0) {
            return Outcome::unsendable;
        }
        ds_count += buffers;
        if (wqebbs_for(ds_count) > ring.free_wqebbs()) {
            return Outcome::ring_full;
        }
        control.write(wqe, ds_count, ring.repeat_destination ? start : nullptr);
        post_staged(ring, control.opcode, ds_count);
        return Outcome::posted;
    }

    // No driver is known to post a NOP on this card.
    static bool post_nop(TxRing&) {
        return false;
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
        return {1, wqebbs_for(ring.wqebb(at)[offsetof(mlx4_wqe_ctrl_seg, fence_size)] & 0x3f)};
    }
};

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx4
