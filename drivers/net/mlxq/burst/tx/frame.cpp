#include "frame.h"

#include <rte_errno.h>

#include "software_parser.h"

namespace mlxq {
namespace {

bool is_offloaded(const TxRing& ring, uint64_t flags) {
    constexpr uint64_t descriptions = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6 |
                                      RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IPV6 |
                                      RTE_MBUF_F_TX_TUNNEL_MASK;
    uint64_t requests = flags & RTE_MBUF_F_TX_OFFLOAD_MASK & ~descriptions;
    if ((requests & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_UDP_CKSUM) {
        requests = (requests & ~RTE_MBUF_F_TX_L4_MASK) | l4_checksum_flag;
    }
    const uint64_t tunnel =
        (requests & ~RTE_MBUF_F_TX_VLAN) != 0 ? flags & RTE_MBUF_F_TX_TUNNEL_MASK : 0;
    return ((requests | tunnel) & ~ring.flag_mask) == 0 &&
           (tunnel == 0 || (tunnel_set(tunnel) & ring.tunnels) != 0);
}

int objection_to(const TxRing& ring, const rte_mbuf& packet) {
    if (!is_offloaded(ring, packet.ol_flags)) {
        return ENOTSUP;
    }
    if (packet.nb_segs > ring.max_segments || !Request(ring, packet).fits(packet)) {
        return EINVAL;
    }
    if (ring.needs_parser(packet.ol_flags) && !mlx5::parser_hints(packet, Request(ring, packet))) {
        return EINVAL;
    }
    return -rte_validate_tx_offload(&packet);
}

void copy_on(Cursor& from, uint8_t* to, unsigned length) {
    while (length != 0 && from.segment != nullptr) {
        const unsigned count = std::min(length, from.segment->data_len - from.offset);
        std::memcpy(to, rte_pktmbuf_mtod_offset(from.segment, const void*, from.offset), count);
        to += count;
        length -= count;
        from.offset += count;
        if (from.offset == from.segment->data_len) {
            from = {from.segment->next, 0};
        }
    }
    std::memset(to, 0, length);
}

}  // namespace

Cursor gather_header(const rte_mbuf& packet, bool tagged, uint8_t* to, unsigned length) {
    unsigned done = 2 * RTE_ETHER_ADDR_LEN;
    Cursor from{&packet, 0};
    copy_on(from, to, done);
    if (tagged) {
        store_be16(to + done, RTE_ETHER_TYPE_VLAN);
        store_be16(to + done + 2, packet.vlan_tci);
        done += RTE_VLAN_HLEN;
    }
    copy_on(from, to + done, length - done);
    return from;
}

uint16_t check_packets(void* queue, rte_mbuf** packets, uint16_t count) {
    for (uint16_t index = 0; index < count; ++index) {
        if (const int code = objection_to(*static_cast<TxRing*>(queue), *packets[index])) {
            rte_errno = code;
            return index;
        }
    }
    return count;
}

}  // namespace mlxq
