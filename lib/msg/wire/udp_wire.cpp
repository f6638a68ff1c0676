#include "udp_wire.h"

#include <netinet/in.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <cstring>

namespace mlxq::msg {
namespace {

constexpr uint16_t poll_batch = 16;
constexpr uint8_t time_to_live = 64;

constexpr size_t ip_offset = RTE_ETHER_HDR_LEN;
constexpr size_t udp_offset = ip_offset + sizeof(rte_ipv4_hdr);
constexpr size_t headers_size = ip_offset + ip_and_udp_size;

}  // namespace

UdpWire::~UdpWire() {
    for (Batch& batch : batches_) {
        rte_pktmbuf_free_bulk(batch.packets.data(), batch.size);
    }
}

std::byte* UdpWire::add(const Address& destination, Lane lane, size_t size) {
    Batch& batch = batches_[lane];
    if (batch.size == batch_size) {
        send(lane);
    }
    rte_mbuf* packet = batch.size < batch_size ? rte_pktmbuf_alloc(port_.pool()) : nullptr;
    if (packet == nullptr) {
        return nullptr;
    }
    batch.packets[batch.size++] = packet;
    packet->pkt_len = packet->data_len = headers_size + size;

    auto& ether = *rte_pktmbuf_mtod(packet, rte_ether_hdr*);
    std::ranges::copy(destination.mac, ether.dst_addr.addr_bytes);
    std::ranges::copy(address_.mac, ether.src_addr.addr_bytes);
    ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);

    rte_ipv4_hdr ip{};
    ip.version_ihl = RTE_IPV4_VHL_DEF;
    ip.total_length = rte_cpu_to_be_16(ip_and_udp_size + size);
    ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    ip.time_to_live = time_to_live;
    ip.next_proto_id = IPPROTO_UDP;
    ip.src_addr = address_.ip;
    ip.dst_addr = destination.ip;
    ip.hdr_checksum = rte_ipv4_cksum(&ip);
    std::memcpy(rte_pktmbuf_mtod_offset(packet, void*, ip_offset), &ip, sizeof ip);

    // With no checksum: Ethernet has its own, and `crc` guards the whole way.
    *rte_pktmbuf_mtod_offset(packet, rte_udp_hdr*, udp_offset) = {
        rte_cpu_to_be_16(address_.ports[control_lane]), rte_cpu_to_be_16(destination.ports[lane]),
        rte_cpu_to_be_16(sizeof(rte_udp_hdr) + size), 0};
    return rte_pktmbuf_mtod_offset(packet, std::byte*, headers_size);
}

void UdpWire::send(Lane lane) {
    auto& [packets, size] = batches_[lane];
    const uint16_t sent = rte_eth_tx_burst(port_.id(), port_.queue_of(lane), packets.data(), size);
    std::shift_left(packets.begin(), packets.begin() + size, sent);
    size -= sent;
}

void UdpWire::flush() {
    for (const Lane lane : lanes) {
        if (batches_[lane].size > 0) {
            send(lane);
        }
    }
}

unsigned UdpWire::poll(Lane lane, FrameSink& sink, Time) {
    std::array<rte_mbuf*, poll_batch> packets;
    const uint16_t count =
        rte_eth_rx_burst(port_.id(), port_.queue_of(lane), packets.data(), poll_batch);
    for (rte_mbuf* packet : std::span(packets.data(), count)) {
        deliver(*packet, sink);
        rte_pktmbuf_free(packet);
    }
    return count;
}

void UdpWire::deliver(const rte_mbuf& packet, FrameSink& sink) const {
    const auto& ether = *rte_pktmbuf_mtod(&packet, const rte_ether_hdr*);
    const auto& ip = *rte_pktmbuf_mtod_offset(&packet, const rte_ipv4_hdr*, ip_offset);
    const auto& udp = *rte_pktmbuf_mtod_offset(&packet, const rte_udp_hdr*, udp_offset);
    const size_t udp_size = rte_be_to_cpu_16(udp.dgram_len);
    const uint16_t port = rte_be_to_cpu_16(udp.dst_port);

    const bool is_ours =
        packet.data_len >= headers_size && ether.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
        std::ranges::equal(ether.dst_addr.addr_bytes, address_.mac) &&
        ip.version_ihl == RTE_IPV4_VHL_DEF && ip.next_proto_id == IPPROTO_UDP &&
        (ip.fragment_offset & ~RTE_BE16(RTE_IPV4_HDR_DF_FLAG)) == 0 && ip.dst_addr == address_.ip &&
        (port == address_.ports[control_lane] || port == address_.ports[bulk_lane]) &&
        udp_size >= sizeof udp && udp_offset + udp_size <= packet.data_len;
    if (!is_ours) {
        sink.on_foreign_frame();
        return;
    }
    Address source{.ip = ip.src_addr, .ports = {rte_be_to_cpu_16(udp.src_port), 0}};
    std::ranges::copy(ether.src_addr.addr_bytes, source.mac.begin());
    sink.on_frame(source, {rte_pktmbuf_mtod_offset(&packet, const std::byte*, headers_size),
                           udp_size - sizeof udp});
}

}  // namespace mlxq::msg
