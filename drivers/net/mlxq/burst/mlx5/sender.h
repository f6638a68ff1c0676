// Sends on ConnectX-4 and later.
#pragma once

#include "burst/bursts.h"
#include "burst/frame.h"
#include "multi_packet.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_VARIANT {

// A card that needs the Ethernet header inlined needs all of it, with every tag and MPLS label.
[[gnu::noinline]] inline unsigned link_header_length(const rte_mbuf& packet) {
    const auto word_at = [&](unsigned offset) -> uint16_t {
        uint16_t copy;
        const void* word = rte_pktmbuf_read(&packet, offset, sizeof copy, &copy);
        return word != nullptr ? load_be16(word) : 0;
    };
    constexpr unsigned longest = 128;
    unsigned length = RTE_ETHER_HDR_LEN;
    uint16_t type = word_at(length - 2);
    while ((type == RTE_ETHER_TYPE_VLAN || type == RTE_ETHER_TYPE_QINQ) && length < longest) {
        length += RTE_VLAN_HLEN;
        type = word_at(length - 2);
    }
    bool more_labels = type == RTE_ETHER_TYPE_MPLS || type == RTE_ETHER_TYPE_MPLSM;
    while (more_labels && length < longest) {
        length += sizeof(uint32_t);
        more_labels = (word_at(length - 2) & 0x100) == 0;
    }
    return length;
}

// Says so of every frame whose link header passes 18 bytes, and of few others.
MLXQ_INLINE bool may_have_long_link_header(const uint8_t* frame) {
    const uint8_t type = frame[frame[12] == RTE_ETHER_TYPE_VLAN >> 8 ? 16 : 12];
    return type == RTE_ETHER_TYPE_VLAN >> 8 || type == RTE_ETHER_TYPE_QINQ >> 8;
}

// A descriptor for each short packet, which holds all of it.
MLXQ_INLINE unsigned post_copies(TxRing& ring, rte_mbuf* const* packets, unsigned limit) {
    const unsigned longest = ring.inline_send;
    PlainRun run(ring, *packets[0]);
    const uint8_t checksums = checksum_bits(run.flags());
    const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
        const unsigned units = units_with_header(buffer.length);
        if (buffer.length > longest || units > free_units(ring)) {
            return false;
        }
        prefetch_later_frame(packets, index, limit);
        uint8_t* wqe = open_descriptor(ring, units);
        write_ethernet(wqe, checksums, 0, buffer.length);
        copy_short(wqe + header_at, buffer.bytes(), buffer.length);
        close_descriptor(ring, wqe, MLX5_OPCODE_SEND, units);
        return true;
    });
    if (count != 0) {
        ring.count_sent(count, run.bytes());
        ring.free_inlined(packets, count);
    }
    return count;
}

// A block for each longer packet, which holds `header` bytes and points at the rest.
template <unsigned header>
MLXQ_INLINE unsigned post_blocks(TxRing& ring, rte_mbuf* const* packets, unsigned limit) {
    constexpr unsigned units = units_with_header(header);
    const unsigned too_short = ring.inline_send;
    const uint32_t first = ring.block_head;
    const uint32_t queue_number = ring.queue_number;
    uint8_t* blocks = ring.block(first);
    limit = std::min({limit, ring.free_blocks(), ring.blocks_until_end()});
    PlainRun run(ring, *packets[0]);
    const uint8_t checksums = checksum_bits(run.flags());
    const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
        if constexpr (header != 0) {
            prefetch_later_frame(packets, index, limit);
        }
        if (buffer.length <= too_short ||
            (header != 0 && may_have_long_link_header(buffer.bytes()))) {
            return false;
        }
        uint8_t* wqe = blocks + index * block_size;
        write_control(wqe, first + index, MLX5_OPCODE_SEND, queue_number, units + 1);
        write_ethernet(wqe, checksums, 0, header);
        std::memcpy(wqe + header_at, buffer.bytes(), header);
        store_unit(wqe + units * unit_size,
                   {buffer.address + header, buffer.length - header, buffer.lkey});
        return true;
    });
    if (count != 0) {
        ring.last_descriptor = blocks + size_t{count - 1} * block_size;
        ring.block_head += count;
        ring.count_sent(count, run.bytes());
        ring.hold(packets, count);
    }
    return count;
}

MLXQ_INLINE unsigned post_singly(TxRing& ring, rte_mbuf* const* packets, unsigned offered) {
    const unsigned limit = std::min(offered, ring.signal_interval - ring.unsignalled());
    if (packets[0]->data_len <= ring.inline_send) {
        return post_copies(ring, packets, limit);
    }
    if (ring.inline_min == 0) {
        return post_blocks<0>(ring, packets, limit);
    }
    return ring.inline_min == min_send_length ? post_blocks<min_send_length>(ring, packets, limit)
                                              : 0;
}

struct Descriptors {
    MLXQ_INLINE static Outcome post_frame(TxRing& ring, const rte_mbuf& packet, Frame& frame) {
        if (frame.length() <= ring.inline_send) {
            frame.copy_at_least(std::max(frame.length(), min_send_length));
        } else if (ring.inline_min != 0 && frame.segment_size() == 0) {
            const unsigned inserted = frame.length() - packet.pkt_len;
            frame.copy_at_least(
                std::max<unsigned>(ring.inline_min, link_header_length(packet) + inserted));
        }
        const unsigned used = units_with_header(frame.header_length());
        const unsigned most = std::min(used + packet.nb_segs, max_units);
        if (most > free_units(ring)) {
            return Outcome::ring_full;
        }
        uint8_t* wqe = open_descriptor(ring, most);
        write_ethernet(wqe, checksum_bits(frame.flags()), frame.segment_size(),
                       frame.header_length());
        if (frame.header_length() != 0) {
            frame.copy_header(wqe + header_at);
        }
        const int buffers =
            frame.for_each_buffer(ring.lkeys, most - used, [&](unsigned index, Buffer buffer) {
                store_unit(wqe + (used + index) * unit_size, buffer);
            });
        if (buffers < 0) {
            return Outcome::unsendable;
        }
        close_descriptor(ring, wqe, frame.segment_size() != 0 ? MLX5_OPCODE_TSO : MLX5_OPCODE_SEND,
                         used + buffers);
        return buffers != 0 ? Outcome::posted : Outcome::inlined_whole;
    }

    static bool post_no_op(TxRing& ring) {
        if (ring.free_blocks() == 0) {
            return false;
        }
        close_descriptor(ring, open_descriptor(ring, 1), MLX5_OPCODE_NOP, 1);
        return true;
    }

    static void ask_for_completion(uint8_t* wqe) {
        wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] = MLX5_WQE_CTRL_CQ_UPDATE;
    }

    static void ring_doorbell(TxRing& ring) {
        order_descriptor_before_handover();
        write_record(ring.record, ring.block_head & 0xffff);
        write_doorbell(send_doorbells[ring.port][ring.queue], load<uint64_t>(ring.last_descriptor),
                       ring.flush_doorbell);
    }

    static void reclaim_blocks(TxRing& ring, uint32_t end) { ring.block_tail = end; }

    // Reads back the descriptor at block `at`.
    static SendPosition measure(const TxRing& ring, uint32_t at) {
        const uint8_t opcode = ring.block(at)[3];
        const unsigned units = ring.block(at)[7] & 0x3f;
        if (opcode != opcode_multi_packet) {
            return {opcode == MLX5_OPCODE_NOP ? 0U : 1U, blocks_for(units)};
        }
        SendPosition size{0, blocks_for(units)};
        for (unsigned unit = head_units; unit < units; ++size.packets) {
            const uint32_t length = load_be32(ring.block(at + unit / 4) + unit % 4 * unit_size);
            unit += (length & MLX5_INLINE_SEG) != 0
                        ? units_for(sizeof length + (length & ~MLX5_INLINE_SEG))
                        : 1;
        }
        return size;
    }
};

template <SendStyle style>
struct Sender : Descriptors {
    MLXQ_INLINE static unsigned post_plain(TxRing& ring, rte_mbuf* const* packets, unsigned count) {
        if constexpr (style == SendStyle::multi_packet) {
            return post_pointers(ring, packets, count);
        } else if (style == SendStyle::multi_packet_inlined && count > 1) {
            return post_inlined(ring, packets, count);
        } else {
            return post_singly(ring, packets, count);
        }
    }
};

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::mlx5
