// Sends on ConnectX-3. The card has no producer index: it may run a descriptor as soon as its
// first word has this lap's owner bit. So that word comes last, and the newest descriptor's is held
// back until the burst knows whether it should ask for a completion.
#pragma once

#include <infiniband/mlx4dv.h>

#include "burst/frame.h"
#include "burst/plain_packets.h"

namespace mlxq::mlx4 {

constexpr unsigned max_units = 32;
// The card reads this far ahead, and must find those blocks stamped.
constexpr unsigned prefetched_blocks = 2048 / block_size + 1;

inline namespace MLXQ_VARIANT {

// The words of a control unit that depend on a packet's offloads.
struct Control {
    uint32_t opcode = MLX4_OPCODE_SEND;
    uint32_t flags = MLX4_WQE_CTRL_SOLICIT;  // On raw Ethernet: add no InfiniBand CRC.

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

    // All but the first word. `destination` is null except with SR-IOV.
    MLXQ_INLINE void write(uint8_t* wqe, unsigned units, const void* destination) const {
        store_be32(wqe + 4, units);
        store(wqe + 8, uint64_t{__builtin_bswap32(flags)});
        if (destination != nullptr) {
            std::memcpy(wqe + 8, destination, 2);
            std::memcpy(wqe + 12, static_cast<const uint8_t*>(destination) + 2, 4);
        }
    }
};

MLXQ_INLINE uint32_t owner_bit(const TxRing& ring, uint32_t block) {
    return (block & (ring.block_mask + 1)) != 0 ? 1U << 31 : 0;
}

MLXQ_INLINE void write_first_word(uint8_t* block, uint32_t value) {
    write_record(reinterpret_cast<rte_be32_t*>(block), value);
}

MLXQ_INLINE void hand_over_held(TxRing& ring) {
    order_descriptor_before_handover();
    if (ring.held_word != 0) {
        write_first_word(ring.last_descriptor, ring.held_word);
        ring.held_word = 0;
    }
}

// A block's first word tells the card's prefetcher whether the rest is there, so it follows them.
MLXQ_INLINE void post_staged(TxRing& ring, uint32_t opcode, unsigned units) {
    constexpr size_t word = sizeof(uint32_t);
    const unsigned blocks = blocks_for(units);
    for (unsigned index = 0; index < blocks; ++index) {
        std::memcpy(ring.block(ring.block_head + index) + word,
                    ring.staging + index * block_size + word, block_size - word);
    }
    hand_over_held(ring);
    for (unsigned index = blocks - 1; index != 0; --index) {
        write_first_word(ring.block(ring.block_head + index),
                         load_be32(ring.staging + index * block_size));
    }
    ring.last_descriptor = ring.block(ring.block_head);
    ring.held_word = opcode | owner_bit(ring, ring.block_head);
    ring.block_head += blocks;
}

struct Sender {
    MLXQ_INLINE static unsigned post_plain(TxRing& ring, rte_mbuf* const* packets,
                                           unsigned offered) {
        const unsigned limit = std::min({offered, ring.signal_interval - ring.unsignalled(),
                                         ring.free_blocks(), ring.blocks_until_end()});
        uint8_t* blocks = ring.block(ring.block_head);
        const bool has_sriov = ring.repeat_destination;
        PlainRun run(ring, *packets[0]);
        const Control control(run.flags());
        const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
            uint8_t* wqe = blocks + index * block_size;
            control.write(wqe, 2, has_sriov ? buffer.bytes() : nullptr);
            store_unit(wqe + unit_size, buffer);
            return true;
        });
        if (count == 0) {
            return 0;
        }
        hand_over_held(ring);
        const uint32_t word = control.opcode | owner_bit(ring, ring.block_head);
#pragma GCC unroll 4
        for (size_t index = 0; index < count - 1; ++index) {
            write_first_word(blocks + index * block_size, word);
        }
        ring.last_descriptor = blocks + size_t{count - 1} * block_size;
        ring.held_word = word;
        ring.block_head += count;
        ring.count_sent(count, run.bytes());
        ring.hold(packets, count);
        return count;
    }

    MLXQ_INLINE static Outcome post_frame(TxRing& ring, const rte_mbuf& packet, Frame& frame) {
        constexpr uint32_t reread = 1 << 6;
        uint8_t* wqe = ring.staging;
        Control control(frame.flags());
        const unsigned length = frame.header_length();
        auto* start = rte_pktmbuf_mtod(&packet, uint8_t*);
        unsigned units = 1;
        if (frame.segment_size() != 0) {
            control.opcode ^= MLX4_OPCODE_SEND ^ (MLX4_OPCODE_LSO | reread);
            store_be32(wqe + unit_size, frame.segment_size() << 16 | length);
            frame.copy_header(start = wqe + unit_size + sizeof(uint32_t));
            units += units_for(sizeof(uint32_t) + length);
        } else if (length != 0) {
            frame.copy_header(start = ring.scratch_of(ring.head));
            store_unit(wqe + unit_size,
                       {reinterpret_cast<uintptr_t>(start), length, ring.scratch_lkey});
            ++units;
        }
        const int buffers = frame.for_each_buffer(
            ring.lkeys, max_units - units, [&](unsigned index, Buffer buffer) {
                store_unit(wqe + (units + index) * unit_size, buffer);
            });
        if (buffers < 0) {
            return Outcome::unsendable;
        }
        units += buffers;
        if (blocks_for(units) > ring.free_blocks()) {
            return Outcome::ring_full;
        }
        control.write(wqe, units, ring.repeat_destination ? start : nullptr);
        post_staged(ring, control.opcode, units);
        return Outcome::posted;
    }

    // No driver is known to post one on this card.
    static bool post_no_op(TxRing&) {
        return false;
    }

    static void ask_for_completion(uint8_t* wqe) {
        wqe[offsetof(mlx4_wqe_ctrl_seg, srcrb_flags) + 3] |= MLX4_WQE_CTRL_CQ_UPDATE;
    }

    static void ring_doorbell(TxRing& ring) {
        hand_over_held(ring);
        write_doorbell(send_doorbells[ring.port][ring.queue],
                       __builtin_bswap32(ring.queue_number << 8), false);
    }

    // The stamp is neither a descriptor of the next lap nor a length.
    static void reclaim_blocks(TxRing& ring, uint32_t end) {
        while (ring.block_tail != end) {
            const uint32_t at = ring.block_tail;
            const size_t count = std::min(end - at, ring.block_mask + 1 - (at & ring.block_mask));
            const uint32_t stamp = 0x7fffffff | owner_bit(ring, at);
            uint8_t* blocks = ring.block(at);
#pragma GCC unroll 4
            for (size_t index = 0; index < count; ++index) {
                write_first_word(blocks + index * block_size, stamp);
            }
            ring.block_tail += count;
        }
    }

    // Reads back the descriptor at block `at`.
    static SendPosition measure(const TxRing& ring, uint32_t at) {
        return {1, blocks_for(ring.block(at)[offsetof(mlx4_wqe_ctrl_seg, fence_size)] & 0x3f)};
    }
};

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx4
