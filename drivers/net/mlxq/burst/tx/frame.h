// The general way to send, for packets that are not plain. A Frame splits a packet into a header
// that the driver copies (for TSO, a VLAN tag or a short first segment) and buffers that the card
// reads.
#pragma once

#include <rte_ether.h>

#include "ring.h"

namespace mlxq {

// The bytes before a TSO packet's payload, as they are in the mbuf.
inline unsigned tso_header_length(const rte_mbuf& packet) {
    const bool tunnel = (packet.ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) != 0;
    return (tunnel ? packet.outer_l2_len + packet.outer_l3_len : 0) + packet.l2_len +
           packet.l3_len + packet.l4_len;
}

// A place in a chain of mbufs.
struct Cursor {
    const rte_mbuf* segment;
    unsigned offset;
};

// Copies `length` bytes of a frame from any segments, with the mbuf's VLAN tag if `tagged`, and
// zeros past the end. Returns where the rest begins.
Cursor gather_header(const rte_mbuf& packet, bool tagged, uint8_t* to, unsigned length);

// Copies a frame's Ethernet header with a VLAN tag put in, which makes `min_send_length` bytes.
MLXQ_INLINE void copy_with_tag(uint8_t* to, const uint8_t* frame, uint16_t tci) {
    constexpr size_t addresses = 2 * RTE_ETHER_ADDR_LEN;
    std::memcpy(to, frame, addresses);
    store_be32(to + addresses, uint32_t{RTE_ETHER_TYPE_VLAN} << 16 | tci);
    std::memcpy(to + addresses + RTE_VLAN_HLEN, frame + addresses, RTE_ETHER_TYPE_LEN);
}

// What a packet's ol_flags and header lengths ask of the card. Neighbours mostly ask the same, so a
// burst works this out once for a run of them.
class Request {
public:
    MLXQ_INLINE Request(const TxRing& ring, const rte_mbuf& packet)
        : flags(packet.ol_flags & ring.flag_mask),
          tag_size((flags & RTE_MBUF_F_TX_VLAN) != 0 ? RTE_VLAN_HLEN : 0),
          ol_flags_(packet.ol_flags),
          tx_offload_(packet.tx_offload) {
        if ((flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
            plan_segmentation(ring, packet);
        }
    }

    // Of the packet that made the request, this says whether any card could send it.
    bool fits(const rte_mbuf& packet) const { return packet.pkt_len - shortest_ < lengths_; }

    bool serves(const rte_mbuf& packet) const {
        return ((packet.ol_flags ^ ol_flags_) & RTE_MBUF_F_TX_OFFLOAD_MASK) == 0 &&
               (likely(packet.tx_offload == tx_offload_) || flags == 0) && fits(packet);
    }

    uint64_t flags;
    unsigned tag_size;
    unsigned tso_header = 0;  // As in the mbuf, without the tag.
    uint16_t mss = 0;         // 0 unless the card is to cut the packet up.

private:
    MLXQ_INLINE void plan_segmentation(const TxRing& ring, const rte_mbuf& packet) {
        flags |= l4_checksum_flag;
        shortest_ = tso_header = tso_header_length(packet);
        if (packet.tso_segsz == 0 || tso_header < min_send_length ||
            tso_header + tag_size > max_tso_header) {
            lengths_ = 0;
        } else if (packet.pkt_len == tso_header) {
            lengths_ = 1;  // Headers alone go as an ordinary frame.
        } else {
            ++shortest_;
            lengths_ = ring.max_tso_payload;
            mss = packet.tso_segsz;
        }
    }

    uint64_t ol_flags_;
    uint64_t tx_offload_;
    // The request is for this many lengths of packet, from the shortest on.
    uint32_t shortest_ = RTE_ETHER_HDR_LEN;
    uint32_t lengths_ = UINT32_MAX - RTE_ETHER_HDR_LEN;
};

// A packet that fits its request.
class Frame {
public:
    MLXQ_INLINE Frame(const rte_mbuf& packet, const Request& request)
        : packet_(packet), rest_{&packet, 0}, tag_size_(request.tag_size), mss_(request.mss) {
        if (mss_ != 0) {
            header_ = request.tso_header + tag_size_;
            more_frames_ = (packet.pkt_len - request.tso_header - 1) / mss_;
        } else if (tag_size_ != 0 || packet.data_len < min_send_length) {
            header_ = min_send_length;
        }
    }

    uint16_t mss() const { return mss_; }
    unsigned length() const { return packet_.pkt_len + tag_size_; }
    unsigned header_length() const { return header_; }

    // Lengthens the copied header. This is not for a TSO header, which must be exact.
    void copy_at_least(unsigned bytes) {
        header_ = std::max(header_, std::min(bytes, std::max(length(), min_send_length)));
    }

    // Copies the header, which must not be empty, and inserts any VLAN tag.
    MLXQ_INLINE void copy_header(uint8_t* to) {
        const auto* frame = rte_pktmbuf_mtod(&packet_, const uint8_t*);
        if (tag_size_ == 0 && header_ <= packet_.data_len) [[likely]] {
            copy_short(to, frame, header_);
            rest_.offset = header_;
        } else if (tag_size_ != 0 && header_ - RTE_VLAN_HLEN <= packet_.data_len) {
            rest_.offset = header_ - RTE_VLAN_HLEN;
            std::memcpy(to + RTE_VLAN_HLEN, frame, rest_.offset);
            copy_with_tag(to, frame, packet_.vlan_tci);
        } else {
            rest_ = gather_header(packet_, tag_size_ != 0, to, header_);
        }
    }

    // Writes a data segment for each buffer after the header, from `to` on. Returns where they end,
    // or null if that would be past `limit` or a buffer has no lkey.
    template <SegmentFormat format = SegmentFormat::wqe>
    MLXQ_INLINE uint8_t* write_segments(LkeyCache& lkeys, uint8_t* to, const uint8_t* limit) {
        const auto write = [&](const rte_mbuf& segment, size_t offset) {
            const uintptr_t address = rte_pktmbuf_mtod(&segment, uintptr_t) + offset;
            const uint32_t length = segment.data_len - offset;
            if (length == 0) [[unlikely]] {
                return true;  // It is left out, as a card reads a byte_count of 0 as 2 GiB.
            }
            if (to == limit || !lkeys.select(address, length)) [[unlikely]] {
                return false;
            }
            store_data_segment<format>(to, {address, length, lkeys.latest().lkey});
            to += ds_size;
            return true;
        };
        const rte_mbuf* segment = rest_.segment;
        bool is_sound = segment == nullptr || write(*segment, rest_.offset);
        while (is_sound && segment != nullptr && (segment = segment->next) != nullptr) {
            is_sound = write(*segment, 0);
        }
        return is_sound ? to : nullptr;
    }

    unsigned frames_on_wire() const { return 1 + more_frames_; }
    unsigned bytes_on_wire() const { return length() + more_frames_ * header_; }

private:
    const rte_mbuf& packet_;
    Cursor rest_;
    unsigned tag_size_;
    uint16_t mss_;
    unsigned header_ = 0;
    unsigned more_frames_ = 0;  // Those that TSO makes after the first.
};

// rte_eth_tx_prepare: refuses what a burst would drop or ignore. The cards need no help with
// checksums, so it changes no packet.
uint16_t check_packets(void* queue, rte_mbuf** packets, uint16_t count);

}  // namespace mlxq
