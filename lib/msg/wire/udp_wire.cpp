#include "udp_wire.h"

#include <netinet/in.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace mlxq::msg {
namespace {

constexpr uint16_t poll_batch = 16;
constexpr uint8_t time_to_live = 64;

}  // namespace

// The UDP checksum is left at zero. Ethernet has its own CRC, and the `crc` setting protects a
// frame from end to end.
UdpWire::UdpWire(const Port& port, const Address& address) : port_(port), address_(address) {
    static_assert(sizeof(Headers) == RTE_ETHER_HDR_LEN + ip_and_udp_size);
    std::memcpy(&blank_.ether.src_addr, address.mac.data(), RTE_ETHER_ADDR_LEN);
    blank_.ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
    blank_.ip.version_ihl = RTE_IPV4_VHL_DEF;
    blank_.ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    blank_.ip.time_to_live = time_to_live;
    blank_.ip.next_proto_id = IPPROTO_UDP;
    blank_.ip.src_addr = address.ip;
    blank_.udp.src_port = rte_cpu_to_be_16(address.ports[control_lane]);
    blank_sum_ = rte_raw_cksum(&blank_.ip, sizeof blank_.ip);
}

UdpWire::~UdpWire() {
    rte_pktmbuf_free(spare_);
    for (Batch& batch : batches_) {
        rte_pktmbuf_free_bulk(batch.packets.data(), batch.size);
    }
}

// Logs each outage once.
bool UdpWire::check_link() {
    const std::string interface = port_.interface_without_link();
    const bool has_link = interface.empty();
    if (!std::exchange(is_outage_told_, !has_link) && !has_link) {
        rte_log(RTE_LOG_ERR, RTE_LOGTYPE_USER1,
                "mlxq: %s has no link, so other hosts cannot be reached; check its cable, and 'ip "
                "link show %s'\n",
                interface.c_str(), interface.c_str());
    }
    has_had_link_ |= has_link;
    return has_link;
}

rte_mbuf* UdpWire::new_packet() {
    if (spare_ == nullptr) {
        return rte_pktmbuf_alloc(port_.pool());
    }
    rte_pktmbuf_reset(spare_);
    return std::exchange(spare_, nullptr);
}

std::byte* UdpWire::add(const Address& destination, Lane lane, size_t size) {
    Batch& batch = batches_[lane];
    if (batch.size == batch_size || batch.new_bytes >= batch_bytes) {
        send(lane);
    }
    rte_mbuf* packet = batch.size < batch_size ? new_packet() : nullptr;
    if (packet == nullptr) {
        return nullptr;
    }
    batch.packets[batch.size++] = packet;
    batch.new_bytes += size;
    packet->pkt_len = packet->data_len = sizeof(Headers) + size;

    Headers& headers = *rte_pktmbuf_mtod(packet, Headers*) = blank_;
    std::memcpy(&headers.ether.dst_addr, destination.mac.data(), RTE_ETHER_ADDR_LEN);
    const rte_be16_t ip_size = rte_cpu_to_be_16(ip_and_udp_size + size);
    headers.ip.total_length = ip_size;
    headers.ip.dst_addr = destination.ip;
    const uint64_t sum = uint64_t{blank_sum_} + ip_size + destination.ip;
    headers.ip.hdr_checksum = ~rte_raw_cksum(&sum, sizeof sum);
    headers.udp.dst_port = rte_cpu_to_be_16(destination.ports[lane]);
    headers.udp.dgram_len = rte_cpu_to_be_16(sizeof(rte_udp_hdr) + size);
    return rte_pktmbuf_mtod_offset(packet, std::byte*, sizeof(Headers));
}

void UdpWire::send(Lane lane) {
    auto& [packets, size, new_bytes] = batches_[lane];
    const uint16_t sent = rte_eth_tx_burst(port_.id(), port_.queue_of(lane), packets.data(), size);
    std::shift_left(packets.begin(), packets.begin() + size, sent);
    size -= sent;
    new_bytes = 0;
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
        has_had_link_ = true;
        deliver(*packet, sink);
        // Only a plain mbuf of our own pool can be reused. A port such as net_ring hands over the
        // sender's mbufs.
        if (spare_ == nullptr && packet->pool == port_.pool() && packet->nb_segs == 1 &&
            RTE_MBUF_DIRECT(packet) && rte_mbuf_refcnt_read(packet) == 1) {
            spare_ = packet;
        } else {
            rte_pktmbuf_free(packet);
        }
    }
    return count;
}

void UdpWire::deliver(const rte_mbuf& packet, FrameSink& sink) const {
    const auto& [ether, ip, udp] = *rte_pktmbuf_mtod(&packet, const Headers*);
    const size_t udp_size = rte_be_to_cpu_16(udp.dgram_len);
    const uint16_t port = rte_be_to_cpu_16(udp.dst_port);

    const bool is_ours =
        packet.data_len >= sizeof(Headers) && ether.ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
        (rte_is_same_ether_addr(&ether.dst_addr, &blank_.ether.src_addr) ||
         rte_is_broadcast_ether_addr(&ether.dst_addr)) &&
        ip.version_ihl == RTE_IPV4_VHL_DEF && ip.next_proto_id == IPPROTO_UDP &&
        (ip.fragment_offset & ~RTE_BE16(RTE_IPV4_HDR_DF_FLAG)) == 0 && ip.dst_addr == address_.ip &&
        (port == address_.ports[control_lane] || port == address_.ports[bulk_lane]) &&
        udp_size >= sizeof udp && offsetof(Headers, udp) + udp_size <= packet.data_len;
    if (!is_ours) {
        sink.on_foreign_frame();
        return;
    }
    Address source{.ip = ip.src_addr, .ports = {rte_be_to_cpu_16(udp.src_port), 0}};
    std::memcpy(source.mac.data(), &ether.src_addr, RTE_ETHER_ADDR_LEN);
    sink.on_frame(source, {rte_pktmbuf_mtod_offset(&packet, const std::byte*, sizeof(Headers)),
                           udp_size - sizeof udp});
}

}  // namespace mlxq::msg
