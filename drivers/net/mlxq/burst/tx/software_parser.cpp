#include "software_parser.h"

#include <rte_gtp.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "mlx5_wqe.h"

namespace mlxq::mlx5 {
namespace {

// Where a tunnel's headers are in the frame as it leaves, with any VLAN tag.
struct Offsets {
    Offsets(const rte_mbuf& packet, unsigned tag_size)
        : outer_l3(tag_size + packet.outer_l2_len),
          outer_l4(outer_l3 + packet.outer_l3_len),
          inner_l3(outer_l4 + packet.l2_len),
          inner_l4(inner_l3 + packet.l3_len) {}

    unsigned outer_l3, outer_l4, inner_l3, inner_l4;
};

// A run of a TSO packet's payload, whose segments all have one size.
struct Part {
    unsigned start;
    unsigned length;
    unsigned segment_size;
    bool is_last;
};

// Makes the headers into those of the part's first segment. The card derives the others from them.
void adapt_headers(uint8_t* headers, const rte_mbuf& packet, const Request& request, Part part) {
    const Offsets at(packet, request.tag_size);
    const unsigned gtp = at.outer_l4 + sizeof(rte_udp_hdr);
    store_be16(headers + gtp + offsetof(rte_gtp_hdr, plen),
               at.inner_l4 + packet.l4_len + part.segment_size - gtp - sizeof(rte_gtp_hdr));
    for (uint8_t* ip : {headers + at.outer_l3, headers + at.inner_l3}) {
        if (*ip >> 4 == IPVERSION) {
            uint8_t* id = ip + offsetof(rte_ipv4_hdr, packet_id);
            store_be16(id, load_be16(id) + part.start / request.mss);
        }
    }
    uint8_t* sequence = headers + at.inner_l4 + offsetof(rte_tcp_hdr, sent_seq);
    store_be32(sequence, load_be32(sequence) + part.start);
    headers[at.inner_l4 + offsetof(rte_tcp_hdr, tcp_flags)] &=
        ~(when(part.start != 0, RTE_TCP_CWR_FLAG) |
          when(!part.is_last, RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG));
}

// Returns false if the part has over `most` DS, or a buffer with no lkey.
bool post_part(Mlx5TxRing& ring, const rte_mbuf& packet, const Request& request, Part part,
               unsigned most) {
    const unsigned header = request.tso_header + request.tag_size;
    uint8_t* wqe = begin_wqe(ring, most);
    write_ethernet_segment(wqe, offload_word(ring, request.flags), request.mss, header);
    gather_header(packet, request.tag_size != 0, wqe + header_at, header);
    adapt_headers(wqe + header_at, packet, request, part);

    unsigned used = ds_with_header(header);
    unsigned skip = request.tso_header + part.start;
    for (const rte_mbuf* segment = &packet; segment != nullptr; segment = segment->next) {
        const unsigned offset = std::min<unsigned>(skip, segment->data_len);
        const uint32_t length = std::min(part.length, segment->data_len - offset);
        const uintptr_t address = rte_pktmbuf_mtod(segment, uintptr_t) + offset;
        skip -= offset;
        part.length -= length;
        if (length == 0) {
            continue;
        }
        if (used == most || !ring.lkeys.select(address, length)) {
            return false;
        }
        store_data_segment(wqe + used++ * ds_size, {address, length, ring.lkeys.latest().lkey});
    }
    finish_wqe(ring, wqe, MLX5_OPCODE_TSO, used);
    return true;
}

}  // namespace

std::optional<uint64_t> parser_hints(const rte_mbuf& packet, const Request& request) {
    const auto has = [&](uint64_t any) { return (packet.ol_flags & any) != 0; };
    const bool is_tso = (request.flags & RTE_MBUF_F_TX_TCP_SEG) != 0;
    const bool asks_for_outer = is_tso || (request.flags & RTE_MBUF_F_TX_OUTER_IP_CKSUM) != 0;
    const bool asks_for_l4 = (request.flags & l4_checksum_flag) != 0;
    const bool asks_for_inner = asks_for_l4 || (request.flags & RTE_MBUF_F_TX_IP_CKSUM) != 0;
    if (!asks_for_outer && !asks_for_inner) {
        return 0;
    }
    // A program that asks nothing of the outer headers may count them in l2_len, as testpmd does.
    const bool has_outer = packet.outer_l2_len != 0 && packet.outer_l3_len != 0;
    const bool is_in_udp = (tunnel_set(packet.ol_flags) & udp_tunnels) != 0;
    const Offsets at(packet, request.tag_size);
    const std::array<uint64_t, 4> offsets{
        when(has_outer && is_in_udp, at.outer_l4), when(has_outer, at.outer_l3),
        when(asks_for_l4, at.inner_l4), when(asks_for_inner, at.inner_l3)};
    const uint64_t all = offsets[0] | offsets[1] | offsets[2] | offsets[3];
    if ((all & ~uint64_t{2 * UINT8_MAX}) != 0 || (asks_for_outer && !has_outer) ||
        at.inner_l3 < RTE_ETHER_HDR_LEN + sizeof(rte_ipv4_hdr)) {
        return std::nullopt;
    }
    const bool is_udp =
        !is_tso && (packet.ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_UDP_CKSUM;
    const uint64_t flags = when(has(RTE_MBUF_F_TX_IPV6), 1 << 0) | when(is_udp, 1 << 1) |
                           when(has(RTE_MBUF_F_TX_OUTER_IPV6), 1 << 4) | when(is_in_udp, 1 << 5);
    return offsets[0] / 2 | offsets[1] / 2 << 8 | offsets[2] / 2 << 16 | offsets[3] / 2 << 24 |
           flags << 40;
}

Posted post_gtp_tso(Mlx5TxRing& ring, const rte_mbuf& packet, const Request& request) {
    if (!request.fits(packet) || packet.l2_len < sizeof(rte_udp_hdr) + sizeof(rte_gtp_hdr) ||
        packet.l4_len < sizeof(rte_tcp_hdr)) {
        return {0, Outcome::unsendable};
    }
    const Frame frame(packet, request);
    const unsigned most = std::min(ds_with_header(frame.header_length()) + packet.nb_segs, max_ds);
    if (2 * wqebbs_for(most) > ring.free_wqebbs()) {
        return {0, Outcome::ring_full};
    }
    const unsigned payload = packet.pkt_len - request.tso_header;
    const unsigned tail = payload % request.mss;
    const uint32_t first = ring.wqebb_head;
    uint8_t* const last_wqe = ring.last_wqe;
    if (!post_part(ring, packet, request, {0, payload - tail, request.mss, tail == 0}, most) ||
        (tail != 0 &&
         !post_part(ring, packet, request, {payload - tail, tail, tail, true}, most))) {
        ring.wqebb_head = first;
        ring.last_wqe = last_wqe;
        return {0, Outcome::unsendable};
    }
    if (tail != 0) {
        ring.wqebb(first)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] = packet_goes_on;
    }
    ring.fast_free &= packet.nb_segs == 1;
    ring.count_sent(frame.frames_on_wire(), frame.bytes_on_wire());
    return {1};
}

}  // namespace mlxq::mlx5
