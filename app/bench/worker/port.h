#pragma once

#include <rte_ethdev.h>

#include <memory>
#include <string>

#include "protocol.h"

namespace mlxq::bench {

// The bytes of EAL's heap that are allocated.
uint64_t heap_in_use();

// A probed and started port with its own mempool. Throws unless the intended driver and variant
// took it, with every offload of the workload.
class Port {
public:
    Port(const Driver& driver, const Workload& workload);

    // Closes the port before its time. Throws unless every mbuf is then back in the pool.
    void close();

    uint16_t id() const { return probe_->id; }
    unsigned card_port() const { return card_port_; }
    rte_mempool& pool() const { return *pool_; }
    const rte_ether_addr& mac() const { return mac_; }
    const std::string& rx_mode() const { return rx_mode_; }
    const std::string& tx_mode() const { return tx_mode_; }
    uint64_t memory_bytes() const { return memory_bytes_; }

private:
    struct Probe {
        explicit Probe(const Driver& driver);
        Probe(const Probe&) = delete;
        ~Probe();

        uint16_t id = RTE_MAX_ETHPORTS;
        rte_eth_dev_info info{};
    };

    void start(const Workload& workload);
    void check_identity(const Driver& driver);

    unsigned card_port_;
    std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)> pool_;
    std::unique_ptr<Probe> probe_;
    rte_ether_addr mac_{};
    std::string rx_mode_;
    std::string tx_mode_;
    uint64_t memory_bytes_ = 0;
};

}  // namespace mlxq::bench
