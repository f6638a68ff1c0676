// The general way to send, for packets that are not plain. A Frame splits a packet into a header
// that the driver copies (for TSO, a VLAN tag or a short first segment) and buffers that the card
// reads.
#pragma once

#include <rte_ether.h>

#include "ring.h"

namespace mlxq {

enum class Outcome { posted, ring_full, unsendable };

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

class Frame {
public:
    MLXQ_INLINE Frame(const TxRing& ring, const rte_mbuf& packet)
        : packet_(packet),
          rest_{&packet, 0},
          flags_(packet.ol_flags & ring.flag_mask),
          tag_size_((flags_ & RTE_MBUF_F_TX_VLAN) != 0 ? RTE_VLAN_HLEN : 0),
          sendable_(packet.pkt_len >= RTE_ETHER_HDR_LEN) {
        if ((flags_ & RTE_MBUF_F_TX_TCP_SEG) != 0) {
            plan_segmentation(ring);
        } else if (tag_size_ != 0 || packet.data_len < min_send_length) {
            header_ = min_send_length;
        }
    }

    bool is_sendable() const { return sendable_; }
    uint64_t flags() const { return flags_; }
    uint16_t mss() const { return mss_; }  // 0 unless the card is to cut it up.
    unsigned length() const { return packet_.pkt_len + tag_size_; }
    unsigned header_length() const { return header_; }

    // Lengthens the copied header, unless it is a TSO header, which must be exact.
    void copy_at_least(unsigned bytes) {
        if (mss_ == 0) {
            header_ = std::max(header_, std::min(bytes, std::max(length(), min_send_length)));
        }
    }

    // Copies the header, which must not be empty, and inserts any VLAN tag.
    MLXQ_INLINE void copy_header(uint8_t* to) {
        if (tag_size_ == 0 && header_ <= packet_.data_len) [[likely]] {
            copy_short(to, rte_pktmbuf_mtod(&packet_, const uint8_t*), header_);
            rest_.offset = header_;
        } else {
            rest_ = gather_header(packet_, tag_size_ != 0, to, header_);
        }
    }

    // Calls `write(index, buffer)` for each buffer after the header. Returns how many there are, or
    // -1 if they are more than `limit` or one has no lkey.
    template <typename Write>
    MLXQ_INLINE int for_each_buffer(LkeyCache& lkeys, unsigned limit, Write write) {
        unsigned count = 0;
        unsigned offset = rest_.offset;
        for (const rte_mbuf* segment = rest_.segment; segment != nullptr; segment = segment->next) {
            const uintptr_t address = rte_pktmbuf_mtod(segment, uintptr_t) + offset;
            const uint32_t length = segment->data_len - offset;
            offset = 0;
            if (length == 0) {
                continue;  // A card reads a byte_count of 0 as 2 GiB.
            }
            if (count == limit || !lkeys.select(address, length)) {
                return -1;
            }
            write(count++, Buffer{address, length, lkeys.latest().lkey});
        }
        return count;
    }

    unsigned frames_on_wire() const {
        return mss_ == 0 ? 1 : (length() - header_ + mss_ - 1) / mss_;
    }
    unsigned bytes_on_wire() const { return length() + (frames_on_wire() - 1) * header_; }

private:
    MLXQ_INLINE void plan_segmentation(const TxRing& ring) {
        const unsigned header = tso_header_length(packet_);
        header_ = header + tag_size_;
        sendable_ = packet_.tso_segsz != 0 && header >= min_send_length &&
                    header_ <= max_tso_header && packet_.pkt_len - header <= ring.max_tso_payload;
        flags_ |= l4_checksum_flag;
        if (packet_.pkt_len > header) {
            mss_ = packet_.tso_segsz;
        } else {
            header_ = min_send_length;  // Headers alone go as an ordinary frame.
        }
    }

    const rte_mbuf& packet_;
    Cursor rest_;
    uint64_t flags_;
    unsigned tag_size_;
    unsigned header_ = 0;
    uint16_t mss_ = 0;
    bool sendable_;
};

// rte_eth_tx_prepare: refuses what a burst would drop or ignore. The cards need no help with
// checksums, so it changes no packet.
uint16_t check_packets(void* queue, rte_mbuf** packets, uint16_t count);

}  // namespace mlxq
