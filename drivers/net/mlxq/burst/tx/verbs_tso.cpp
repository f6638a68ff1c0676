#include "verbs_tso.h"

#include <rte_ip.h>
#include <rte_tcp.h>

#include <utility>

namespace mlxq {
namespace {

// Edits the headers of a TCP packet as the card does when it segments. It fills in the checksums.
class TcpHeaders {
public:
    TcpHeaders(uint8_t* start, unsigned length, const rte_mbuf& packet)
        : tcp_(start + length - packet.l4_len), ip_(tcp_ - packet.l3_len), end_(start + length) {}

    void make_segment(unsigned payload, bool is_last) {
        const unsigned length = end_ - ip_ + payload;
        if (is_ipv4()) {
            store_be16(ip_ + offsetof(rte_ipv4_hdr, total_length), length);
        } else {
            store_be16(ip_ + offsetof(rte_ipv6_hdr, payload_len), length - sizeof(rte_ipv6_hdr));
        }
        clear_flags(is_last ? 0 : RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
    }

    void skip_segment(unsigned payload) {
        if (uint8_t* id = ip_ + offsetof(rte_ipv4_hdr, packet_id); is_ipv4()) {
            store_be16(id, load_be16(id) + 1);
        }
        uint8_t* sequence = tcp_ + offsetof(rte_tcp_hdr, sent_seq);
        store_be32(sequence, load_be32(sequence) + payload);
        clear_flags(RTE_TCP_CWR_FLAG);
    }

private:
    bool is_ipv4() const { return *ip_ >> 4 == 4; }
    void clear_flags(uint8_t flags) { tcp_[offsetof(rte_tcp_hdr, tcp_flags)] &= ~flags; }

    uint8_t* tcp_;
    uint8_t* ip_;
    uint8_t* end_;
};

}  // namespace

bool TsoAtRingEnd::post_first_segments(ibv_qp* qp, const rte_mbuf& packet,
                                       ibv_send_wr& request) const {
    auto* header = static_cast<uint8_t*>(request.tso.hdr);
    const unsigned length = request.tso.hdr_sz;
    const unsigned mss = request.tso.mss;
    if (packet.l3_len < sizeof(rte_ipv4_hdr) || packet.l4_len < sizeof(rte_tcp_hdr)) {
        return false;
    }
    while (could_cross(length, 0)) {
        unsigned count = 0;
        unsigned payload = 0;
        while (std::cmp_less(count, request.num_sge) && payload < mss) {
            payload += request.sg_list[count++].length;
        }
        const unsigned excess = payload - std::min(payload, mss);
        const bool is_last = std::cmp_equal(count, request.num_sge) && excess == 0;

        // Each WQEBB has its own copy, which is free again when that WQEBB is.
        uint8_t* copy = scratch + size_t{wqebbs_until_end() - 1} * max_tso_header;
        std::memcpy(copy, header, length);
        TcpHeaders(copy, length, packet).make_segment(payload - excess, is_last);
        ibv_send_wr segment = request;
        segment.opcode = IBV_WR_SEND;
        *--segment.sg_list = {reinterpret_cast<uintptr_t>(copy), length, scratch_lkey};
        segment.num_sge = count + 1;
        if (is_last) {
            request = segment;
            return true;
        }

        ibv_sge& cut = request.sg_list[count - 1];
        cut.length -= excess;
        segment.next = nullptr;
        if (ibv_send_wr* refused = nullptr; ibv_post_send(qp, &segment, &refused) != 0) {
            return false;
        }
        cut = {cut.addr + cut.length, excess, cut.lkey};
        const unsigned used_up = excess != 0 ? count - 1 : count;
        request.sg_list += used_up;
        request.num_sge -= used_up;
        TcpHeaders(header, length, packet).skip_segment(mss);
    }
    return true;
}

}  // namespace mlxq
