#include "end.h"

#include <net/if.h>
#include <rte_mbuf_dyn.h>

#include <algorithm>

namespace mlxq::selftest {
namespace {

void describe_headers(rte_mbuf& mbuf, const Frame& frame) {
    mbuf.ol_flags = frame.tx_flags;
    mbuf.vlan_tci = frame.tx_vlan;
    mbuf.tso_segsz = frame.mss;
    if (frame.recipe.in_tunnel()) {
        mbuf.outer_l2_len = frame.outer_ip;
        mbuf.outer_l3_len = sizeof(rte_ipv4_hdr);
    }
    mbuf.l2_len = frame.ip - mbuf.outer_l2_len - mbuf.outer_l3_len;
    mbuf.l3_len = frame.transport - frame.ip;
    mbuf.l4_len = frame.payload - frame.transport;
}

}  // namespace

End::End(const std::string& interface_name)
    : EthPort(interface_name,
              [index = if_nametoindex(interface_name.c_str())](const rte_eth_dev_info& candidate) {
                  return index != 0 && candidate.if_index == index;
              }),
      interface(interface_name) {}

void End::restart() {
    CHECKED(rte_eth_dev_stop, id);
    CHECKED(rte_eth_dev_start, id);
}

Arrival End::read(const rte_mbuf& mbuf, uint16_t queue) const {
    const char* reason = "";
    expect(rte_mbuf_check(&mbuf, 1, &reason) == 0, "{} received a broken mbuf: {}", interface,
           reason);
    Arrival arrival{.queue = queue,
                    .segments = mbuf.nb_segs,
                    .vlan = mbuf.vlan_tci,
                    .flags = mbuf.ol_flags,
                    .packet_type = mbuf.packet_type,
                    .hash = mbuf.hash.rss,
                    .mark = mbuf.hash.fdir.hi};
    const uint8_t* end = nullptr;
    for (const rte_mbuf* segment = &mbuf; segment != nullptr; segment = segment->next) {
        const auto* data = rte_pktmbuf_mtod(segment, const uint8_t*);
        end = data + segment->data_len;
        arrival.bytes.insert(arrival.bytes.end(), data, end);
    }
    if ((settings.rx_offloads & RTE_ETH_RX_OFFLOAD_KEEP_CRC) != 0) {
        std::copy_n(end, sizeof arrival.crc, reinterpret_cast<uint8_t*>(&arrival.crc));
    }
    if ((settings.rx_offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0) {
        int offset = 0;
        uint64_t flag = 0;
        CHECKED(rte_mbuf_dyn_rx_timestamp_register, &offset, &flag);
        if ((mbuf.ol_flags & flag) != 0) {
            arrival.timestamp = *RTE_MBUF_DYNFIELD(&mbuf, offset, const rte_mbuf_timestamp_t*);
        }
    }
    return arrival;
}

unsigned End::poll(unsigned burst) {
    unsigned total = 0;
    for (uint16_t queue = 0; queue < settings.rx_queues; ++queue) {
        rte_mbuf* mbufs[longest_burst];
        const unsigned count = rte_eth_rx_burst(id, queue, mbufs, burst);
        expect(count <= burst, "a burst of {} returned {} frames", burst, count);
        for (rte_mbuf* mbuf : std::span(mbufs, count)) {
            Arrival arrival = read(*mbuf, queue);
            rte_pktmbuf_free(mbuf);
            ++received.packets;
            received.bytes += arrival.bytes.size();
            const Origin origin = origin_of(arrival.bytes);
            if (origin == Origin::test) {
                inbox.push_back(std::move(arrival));
            } else if (origin == Origin::probe) {
                last_probe = std::move(arrival.bytes);
            }
        }
        total += count;
    }
    return total;
}

rte_mbuf* End::to_mbuf(const Frame& frame) const {
    rte_mbuf* head = nullptr;
    std::span<const uint8_t> rest = frame.bytes;
    for (size_t index = 0; !rest.empty(); ++index) {
        rte_mbuf* segment = rte_pktmbuf_alloc(settings.tx_pool);
        expect(segment != nullptr, "the pool ran out: a driver is keeping mbufs");
        size_t length = std::min<size_t>(rest.size(), rte_pktmbuf_tailroom(segment));
        if (index < frame.first_segments.size()) {
            length = std::min<size_t>(length, frame.first_segments[index]);
        }
        std::copy_n(rest.begin(), length, rte_pktmbuf_append(segment, length));
        rest = rest.subspan(length);
        if (head == nullptr) {
            head = segment;
        } else {
            CHECKED(rte_pktmbuf_chain, head, segment);
        }
    }
    if (frame.tx_flags != 0) {
        describe_headers(*head, frame);
    }
    return head;
}

unsigned End::send(std::span<rte_mbuf*> mbufs) {
    const unsigned fit = rte_eth_tx_prepare(id, 0, mbufs.data(), mbufs.size());
    expect(fit == mbufs.size(), "rte_eth_tx_prepare refused a packet: {}", rte_strerror(rte_errno));
    std::vector<uint32_t> lengths;
    lengths.reserve(mbufs.size());
    for (const rte_mbuf* mbuf : mbufs) {
        lengths.push_back(mbuf->pkt_len);
    }
    const unsigned taken = rte_eth_tx_burst(id, 0, mbufs.data(), mbufs.size());
    rte_pktmbuf_free_bulk(mbufs.data() + taken, mbufs.size() - taken);
    for (const uint32_t length : std::span(lengths).first(taken)) {
        ++sent.packets;
        sent.bytes += length;
    }
    return taken;
}

unsigned End::send(std::span<const Frame> frames) {
    std::vector<rte_mbuf*> mbufs;
    mbufs.reserve(frames.size());
    for (const Frame& frame : frames) {
        mbufs.push_back(to_mbuf(frame));
    }
    return send(mbufs);
}

std::optional<uint64_t> End::xstat(const char* name) const {
    uint64_t index = 0;
    uint64_t value = 0;
    if (rte_eth_xstats_get_id_by_name(id, name, &index) != 0) {
        return std::nullopt;
    }
    CHECKED(rte_eth_xstats_get_by_id, id, &index, &value, 1);
    return value;
}

bool End::has_link() const {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

}  // namespace mlxq::selftest
