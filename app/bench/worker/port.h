#pragma once

#include "harness/ethdev.h"
#include "protocol.h"

namespace mlxq::bench {

// Starts EAL with the stock drivers and the plugin, but with no device. It uses hugepages only if
// they are wanted and enough are free.
void start_eal(const std::string& plugin, bool wants_hugepages = false);

// The VLAN of a workload's tags, and the mark that its flow rule gives.
constexpr uint16_t workload_vlan = 5;
constexpr uint32_t workload_mark = 42;

// The bytes of EAL's heap that are allocated.
uint64_t heap_in_use();

// A port of the stepped card, probed and started for a workload, with its own mempool. It throws
// unless the intended driver and burst mode took the port, with every offload of the workload.
class Port {
public:
    Port(const Driver& driver, const Workload& workload);

    // Closes the port early. Throws unless every mbuf is then back in the pool.
    void close();

    const harness::EthPort& ethdev() const { return *port_; }
    uint16_t id() const { return port_->id; }
    unsigned card_port() const { return card_port_; }
    rte_mempool& pool() const { return *pool_; }
    uint64_t memory_bytes() const { return memory_bytes_; }

private:
    unsigned card_port_;
    harness::Pool pool_;
    std::unique_ptr<harness::EthPort, void (*)(harness::EthPort*)> port_;
    uint64_t memory_bytes_ = 0;
};

}  // namespace mlxq::bench
