#include "traffic.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <stdexcept>

#include "card.h"

namespace mlxq::bench {
namespace {

using harness::Frame;

constexpr harness::Mac source_mac{0x02, 0, 0, 0, 1, 0};
constexpr uint16_t discard_port = 9;
constexpr uint16_t first_source_port = 1024;
constexpr unsigned no_flow = UINT32_MAX;

// A number and its complement add nothing to an Internet checksum, whatever the number.
void stamp(Frame& frame, uint32_t number) {
    const std::array words{number, ~number};
    std::memcpy(&frame.bytes[frame.payload], words.data(), sizeof(words));
}

}  // namespace

TunnelKind tunnel_of(const Workload& workload) {
    using enum harness::Tunnel;
    static const std::map<std::string, TunnelKind> kinds{
        {"", {none, 0}},
        {"VXLAN", {vxlan, RTE_MBUF_F_TX_TUNNEL_VXLAN}},
        {"UDP", {vxlan, RTE_MBUF_F_TX_TUNNEL_UDP}},
        {"GENEVE", {geneve, RTE_MBUF_F_TX_TUNNEL_GENEVE}},
        {"GRE", {gre, RTE_MBUF_F_TX_TUNNEL_GRE}},
        {"IPIP", {ip, RTE_MBUF_F_TX_TUNNEL_IPIP}},
        {"IP", {ip, RTE_MBUF_F_TX_TUNNEL_IP}},
    };
    return kinds.at(workload.tunnel);
}

Traffic::Traffic(const Port& port, const Workload& workload) : port_(port), workload_(workload) {
    for (const unsigned flow : find_flow_for_each_queue()) {
        std::vector<Frame>& frames = frames_.emplace_back();
        for (const unsigned size : workload.frame_sizes) {
            frames.push_back(make_frame(flow, size));
        }
    }
}

std::span<const uint8_t> Traffic::frame(uint32_t number) {
    std::vector<Frame>& frames = frames_[number / workload_.burst % frames_.size()];
    Frame& frame = frames[number % frames.size()];
    stamp(frame, number);
    return frame.bytes;
}

Frame Traffic::make_frame(unsigned flow, unsigned size) const {
    const harness::Recipe recipe{
        .kind = workload_.tso_size != 0 ? harness::Kind::tcp4 : harness::Kind::udp4,
        .size = size,
        .to = port_.ethdev().mac,
        .vlan = workload_.vlan_strip || workload_.vlan_filter ? std::optional(workload_vlan)
                                                              : std::nullopt,
        .tunnel = tunnel_of(workload_).frames,
        .tuple = {{flow * flow % UINT16_MAX, static_cast<uint16_t>(first_source_port + flow),
                   discard_port}}};
    Frame frame = harness::make_frame(recipe, source_mac, 0);
    stamp(frame, 0);
    harness::seal(frame);
    return frame;
}

// The flows are found by trial, because net/mlx4 ignores the application's RSS key and has no table
// to query. Each trial is a whole burst, so that bursts stay aligned with the rings, as they are
// with one queue.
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
        card::inject(port_.card_port(), frame.bytes);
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
