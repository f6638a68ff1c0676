#include "traffic.h"

#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "card.h"

namespace mlxq::bench {
namespace {

constexpr size_t l4_offset = sizeof(rte_ether_hdr) + sizeof(rte_ipv4_hdr);
constexpr uint16_t first_source_port = 1024;
constexpr unsigned no_flow = UINT32_MAX;

// A number and its complement add nothing to an Internet checksum, whatever the number.
void stamp(uint8_t* payload, uint32_t number) {
    const std::array words{number, ~number};
    std::memcpy(payload, words.data(), sizeof(words));
}

}  // namespace

Traffic::Traffic(const Port& port, const Workload& workload) : port_(port), workload_(workload) {
    for (const unsigned flow : find_flow_for_each_queue()) {
        std::vector<Frame>& frames = frames_.emplace_back();
        for (const unsigned size : workload.frame_sizes) {
            frames.push_back(make_frame(flow, size));
        }
    }
}

size_t Traffic::header_size() const {
    return l4_offset + (workload_.tso_size != 0 ? sizeof(rte_tcp_hdr) : sizeof(rte_udp_hdr));
}

std::span<const uint8_t> Traffic::frame(uint32_t number) {
    std::vector<Frame>& frames = frames_[number / workload_.burst % frames_.size()];
    Frame& frame = frames[number % frames.size()];
    stamp(&frame[header_size()], number);
    return frame;
}

Traffic::Frame Traffic::make_frame(unsigned flow, unsigned size) const {
    Frame frame(size);
    std::iota(frame.begin() + static_cast<ptrdiff_t>(header_size()), frame.end(), 0);
    stamp(&frame[header_size()], 0);

    auto* ethernet = reinterpret_cast<rte_ether_hdr*>(frame.data());
    ethernet->dst_addr = port_.mac();
    ethernet->src_addr = {{0x02, 0, 0, 0, 1, 0}};
    ethernet->ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);

    auto* ip = reinterpret_cast<rte_ipv4_hdr*>(ethernet + 1);
    ip->version_ihl = RTE_IPV4_VHL_DEF;
    ip->total_length = rte_cpu_to_be_16(size - sizeof(*ethernet));
    ip->time_to_live = 64;
    ip->next_proto_id = workload_.tso_size != 0 ? IPPROTO_TCP : IPPROTO_UDP;
    ip->src_addr = rte_cpu_to_be_32(RTE_IPV4(198, 18, 0, 1) + flow * flow % UINT16_MAX);
    ip->dst_addr = RTE_BE32(RTE_IPV4(198, 19, 0, 1));
    ip->hdr_checksum = rte_ipv4_cksum(ip);

    // Both headers begin with the ports.
    auto* udp = reinterpret_cast<rte_udp_hdr*>(&frame[l4_offset]);
    auto* tcp = reinterpret_cast<rte_tcp_hdr*>(&frame[l4_offset]);
    udp->src_port = rte_cpu_to_be_16(first_source_port + flow);
    udp->dst_port = RTE_BE16(9);
    if (workload_.tso_size != 0) {
        tcp->data_off = sizeof(*tcp) / 4 << 4;
        tcp->tcp_flags = RTE_TCP_ACK_FLAG;
        tcp->cksum = rte_ipv4_udptcp_cksum(ip, tcp);
    } else {
        udp->dgram_len = rte_cpu_to_be_16(size - l4_offset);
        udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip, udp);
    }
    return frame;
}

// By trial, because net/mlx4 ignores the application's key and has no table to query. Each trial is
// a whole burst, so that bursts stay aligned with the rings, as they are with one queue.
std::vector<unsigned> Traffic::find_flow_for_each_queue() const {
    if (workload_.queues == 1) {
        return {0};
    }
    std::vector<unsigned> flows(workload_.queues, no_flow);
    for (unsigned flow = 0; std::ranges::count(flows, no_flow) != 0; ++flow) {
        if (flow > 100 * workload_.queues) {
            throw std::runtime_error("RSS leaves a queue without traffic");
        }
        flows[queue_of(flow)] = flow;
    }
    return flows;
}

unsigned Traffic::queue_of(unsigned flow) const {
    const Frame frame = make_frame(flow, RTE_ETHER_MIN_LEN);
    std::vector<rte_mbuf*> packets(workload_.burst);
    for (size_t sent = 0; sent < packets.size(); ++sent) {
        card::inject(port_.card_port(), frame);
    }
    card::step();
    for (unsigned queue = 0; queue < workload_.queues; ++queue) {
        if (const auto count =
                rte_eth_rx_burst(port_.id(), queue, packets.data(), packets.size())) {
            rte_pktmbuf_free_bulk(packets.data(), count);
            return queue;
        }
    }
    throw std::runtime_error("no queue received a flow; the card's drops: " +
                             card::frames().causes);
}

}  // namespace mlxq::bench
