// Sends on ConnectX-4 and later, with one WQE for each packet. mlx5_wqe.h has the WQE's layout.
#pragma once

#include "frame.h"
#include "mlx5_multi_packet.h"

namespace mlxq::mlx5 {
inline namespace MLXQ_ISA {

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

// A quick test, which is true of every frame whose link header is over 18 bytes, and of few others.
// QinQ's and MPLS's EtherTypes both start with 0x88.
MLXQ_INLINE bool may_have_long_link_header(const uint8_t* frame, bool gets_tag) {
    const uint8_t type = !gets_tag && frame[12] == RTE_ETHER_TYPE_VLAN >> 8 ? frame[16] : frame[12];
    return type == RTE_ETHER_TYPE_VLAN >> 8 || type == RTE_ETHER_TYPE_QINQ >> 8;
}

MLXQ_INLINE void prefetch_later_frame(rte_mbuf* const* packets, size_t index, size_t limit) {
    if (index + frames_ahead < limit) [[likely]] {
        rte_prefetch0(rte_pktmbuf_mtod(packets[index + frames_ahead], void*));
    }
}

// Each short packet gets a WQE that holds all of it inline.
MLXQ_LOOP inline Posted post_copies(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned limit) {
    const unsigned longest = ring.inline_send;
    PlainRun run(ring, *packets[0]);
    const uint64_t offloads = offload_word(ring, run.flags());
    const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
        const unsigned ds_count = ds_with_header(buffer.length);
        if (buffer.length > longest || ds_count > free_ds(ring)) {
            return false;
        }
        prefetch_later_frame(packets, index, limit);
        uint8_t* wqe = begin_wqe(ring, ds_count);
        write_ethernet_segment(wqe, offloads, 0, buffer.length);
        copy_short(wqe + header_at, buffer.bytes(), buffer.length);
        finish_wqe(ring, wqe, MLX5_OPCODE_SEND, ds_count);
        return true;
    });
    ring.count_sent(count, run.bytes());
    return {count, Outcome::inlined};
}

// Each longer packet gets one WQEBB, which holds `header` bytes inline and points at the rest. With
// `tagged`, a VLAN tag is put into that header.
template <unsigned header, bool tagged = false>
MLXQ_LOOP Posted post_wqebbs(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned limit) {
    constexpr unsigned ds_count = ds_with_header(header);
    constexpr unsigned tag_size = tagged ? RTE_VLAN_HLEN : 0;
    constexpr unsigned copied = header - tag_size;
    const unsigned too_short = ring.inline_send;
    const bool needs_link_header = header != 0 && (!tagged || ring.inline_min != 0);
    const uint32_t first = ring.wqebb_head;
    uint8_t* wqe = ring.wqebb(first);
    limit = std::min({limit, ring.free_wqebbs(), ring.wqebbs_until_end()});
    PlainRun run(ring, *packets[0], RTE_MBUF_F_TX_TCP_SEG | when(!tagged, RTE_MBUF_F_TX_VLAN));

    // The WQEs' control and Ethernet segments differ only in their index.
    uint8_t head[head_ds * ds_size];
    write_control_segment(head, 0, MLX5_OPCODE_SEND, ring.qp_number, ds_count + 1);
    write_ethernet_segment(head, offload_word(ring, run.flags()), 0, header);
    const unsigned count = run.for_each(packets, limit, [&](size_t index, Buffer buffer) {
        if constexpr (header != 0) {
            prefetch_later_frame(packets, index, limit);
        }
        if (buffer.length + tag_size <= too_short ||
            (needs_link_header && may_have_long_link_header(buffer.bytes(), tagged))) {
            return false;
        }
        copy_32_bytes(wqe, head);
        store_be16(wqe + 1, first + index);
        if constexpr (tagged) {
            copy_with_tag(wqe + header_at, buffer.bytes(), packets[index]->vlan_tci);
        } else {
            std::memcpy(wqe + header_at, buffer.bytes(), header);
        }
        store_data_segment(wqe + ds_count * ds_size,
                           {buffer.address + copied, buffer.length - copied, buffer.lkey});
        wqe += wqebb_size;
        return true;
    });
    if (count != 0) {
        ring.last_wqe = wqe - wqebb_size;
        ring.wqebb_head += count;
        ring.count_sent(count, run.bytes() + count * tag_size);
    }
    return {count};
}

MLXQ_INLINE bool gets_tag(const TxRing& ring, const rte_mbuf& packet) {
    return (packet.ol_flags & ring.flag_mask & RTE_MBUF_F_TX_VLAN) != 0;
}

[[gnu::noinline]] inline Posted post_singly(Mlx5TxRing& ring, rte_mbuf* const* packets,
                                            unsigned offered) {
    const unsigned limit = std::min(offered, ring.until_signal());
    const bool has_short_header = ring.inline_min <= min_send_length;
    if (gets_tag(ring, *packets[0])) {
        return has_short_header ? post_wqebbs<min_send_length, true>(ring, packets, limit)
                                : Posted{};
    }
    if (packets[0]->data_len <= ring.inline_send) {
        return post_copies(ring, packets, limit);
    }
    if (ring.inline_min == 0) {
        return post_wqebbs<0>(ring, packets, limit);
    }
    return has_short_header ? post_wqebbs<min_send_length>(ring, packets, limit) : Posted{};
}

// A multi-packet WQE gains nothing for a lone packet, and has no header to put a tag in.
template <auto post_multi_packet>
MLXQ_INLINE Posted post_together(Mlx5TxRing& ring, rte_mbuf* const* packets, unsigned count) {
    return likely(count > 1 && !gets_tag(ring, *packets[0]))
               ? post_multi_packet(ring, packets, count)
               : post_singly(ring, packets, count);
}

// Inlines as much of a frame as the queue's settings ask for.
MLXQ_INLINE void lengthen_header(const Mlx5TxRing& ring, const rte_mbuf& packet, Frame& frame) {
    if (frame.length() <= ring.inline_send) {
        frame.copy_at_least(std::max(frame.length(), min_send_length));
    } else if (ring.inline_min != 0) {
        const unsigned inserted = frame.length() - packet.pkt_len;
        frame.copy_at_least(
            std::max<unsigned>(ring.inline_min, link_header_length(packet) + inserted));
    }
}

struct Sender {
    using Ring = Mlx5TxRing;

    // What the frames of one request share in their Ethernet segments.
    struct Offloads {
        uint64_t word;
    };

    static Offloads offloads_of(const Mlx5TxRing& ring, uint64_t flags) {
        return {offload_word(ring, flags)};
    }

    static constexpr uint64_t frame_flags = RTE_MBUF_F_TX_TCP_SEG;

    static bool can_point_at_all(const Mlx5TxRing& ring) { return ring.inline_send == 0; }

    MLXQ_INLINE static void post_buffer(Mlx5TxRing& ring, Buffer buffer, uint64_t flags) {
        uint8_t* wqe = ring.wqebb(ring.wqebb_head);
        write_ethernet_segment(wqe, offload_word(ring, flags), 0, 0);
        store_data_segment(wqe + head_ds * ds_size, buffer);
        finish_wqe(ring, wqe, MLX5_OPCODE_SEND, head_ds + 1);
    }

    MLXQ_INLINE static Outcome post_frame(Mlx5TxRing& ring, const rte_mbuf& packet, Frame& frame,
                                          Offloads offloads, unsigned /*place*/) {
        if (frame.mss() == 0 && ring.inline_send != 0) {
            lengthen_header(ring, packet, frame);
        }
        const unsigned used = ds_with_header(frame.header_length());
        const unsigned most = std::min(used + packet.nb_segs, max_ds);
        if (wqebbs_for(most) > ring.free_wqebbs()) [[unlikely]] {
            return Outcome::ring_full;
        }
        uint8_t* wqe = begin_wqe(ring, most);
        write_ethernet_segment(wqe, offloads.word, frame.mss(), frame.header_length());
        if (frame.header_length() != 0) {
            frame.copy_header(wqe + header_at);
        }
        const uint8_t* end =
            frame.write_segments(ring.lkeys, wqe + used * ds_size, wqe + most * ds_size);
        if (end == nullptr) [[unlikely]] {
            return Outcome::unsendable;
        }
        finish_wqe(ring, wqe, frame.mss() != 0 ? MLX5_OPCODE_TSO : MLX5_OPCODE_SEND,
                   ds_between(wqe, end));
        return Outcome::posted;
    }

    static bool post_nop(Mlx5TxRing& ring) {
        if (ring.free_wqebbs() == 0) {
            return false;
        }
        finish_wqe(ring, begin_wqe(ring, 1), MLX5_OPCODE_NOP, 1);
        return true;
    }

    static void request_cqe(uint8_t* wqe) {
        wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] = MLX5_WQE_CTRL_CQ_UPDATE;
    }

    static void ring_doorbell(Mlx5TxRing& ring) {
        order_wqe_before_handover();
        write_doorbell_record(ring.doorbell_record, ring.wqebb_head & 0xffff);
        write_doorbell(send_doorbells[ring.port][ring.queue], load<uint64_t>(ring.last_wqe),
                       ring.flush_doorbell);
    }

    static void reclaim_wqebbs(DirectTxRing& ring, uint32_t end) { ring.wqebb_tail = end; }

    // Reads back how many packets and WQEBBs the WQE at `at` has.
    static SendPosition measure_wqe(const DirectTxRing& ring, uint32_t at) {
        const uint8_t opcode = ring.wqebb(at)[3];
        const unsigned ds_count = ring.wqebb(at)[7] & 0x3f;
        if (opcode != opcode_multi_packet) {
            const bool ends_packet =
                opcode != MLX5_OPCODE_NOP &&
                ring.wqebb(at)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] != packet_goes_on;
            return {ends_packet ? 1U : 0U, wqebbs_for(ds_count)};
        }
        SendPosition size{0, wqebbs_for(ds_count)};
        for (unsigned ds = head_ds; ds < ds_count; ++size.packets) {
            const uint32_t length = load_be32(ring.wqebb(at + ds / 4) + ds % 4 * ds_size);
            ds += (length & MLX5_INLINE_SEG) != 0
                      ? ds_for(sizeof length + (length & ~MLX5_INLINE_SEG))
                      : 1;
        }
        return size;
    }
};

}  // namespace MLXQ_ISA
}  // namespace mlxq::mlx5
