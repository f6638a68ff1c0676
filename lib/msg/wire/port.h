// An ethdev port, started so that it takes one endpoint's frames and leaves all others to the host.
#pragma once

#include <mlxq/msg.h>
#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <string>

#include "protocol/wire.h"

struct rte_mempool;

namespace mlxq::msg {

constexpr size_t ip_and_udp_size = sizeof(rte_ipv4_hdr) + sizeof(rte_udp_hdr);

class Port {
public:
    Port(uint16_t id, const Address& address, const PortSettings& settings);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port() { give_up(); }
    static size_t memory_for(uint16_t mtu);

    uint16_t id() const { return id_; }
    rte_mempool* pool() const { return pool_; }
    uint16_t fragment_size() const { return fragment_size_; }
    uint16_t ring_size() const { return rx_ring_size_; }
    // A port with one queue has both lanes in it.
    uint16_t queue_of(Lane lane) const { return lane < queues_ ? uint16_t{lane} : 0; }
    // The name of its kernel interface if that has no link, and otherwise nothing.
    std::string interface_without_link() const;

private:
    static constexpr uint16_t usual_rx_ring_size = 1024;

    void start(const Address& address, const PortSettings& settings);
    void configure(uint16_t port_mtu);
    void steer(const Address& address, Lane lane);
    void check(int result, const char* action) const;
    void give_up();

    const uint16_t id_;
    uint64_t owner_ = 0;
    rte_mempool* pool_ = nullptr;
    uint16_t queues_ = 0;
    uint16_t rx_ring_size_ = usual_rx_ring_size;
    uint16_t fragment_size_ = 0;
    bool is_isolated_ = false;
    bool is_started_ = false;
};

}  // namespace mlxq::msg
