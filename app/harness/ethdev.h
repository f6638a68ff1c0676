// Starts EAL, makes pools and sets up a port of any driver. Every failure throws.
#pragma once

#include <fmt/core.h>
#include <rte_ethdev.h>

#include <functional>
#include <memory>
#include <stdexcept>

#include "harness/frames.h"

namespace mlxq::harness {

template <typename... Arguments>
void expect(bool holds, fmt::format_string<Arguments...> complaint, Arguments&&... arguments) {
    if (!holds) {
        throw std::runtime_error(fmt::format(complaint, std::forward<Arguments>(arguments)...));
    }
}

// Throws if a DPDK call returned a negative errno.
void check(int result, const char* call);
#define CHECKED(function, ...) ::mlxq::harness::check(function(__VA_ARGS__), #function)

// Starts EAL with this thread as its only lcore, and leaves the thread's affinity as it was. The
// first argument is the program's name.
void start_eal(std::vector<std::string> arguments);

using Pool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;
// A pool with no cache hands out its mbufs first in, first out.
Pool make_pool(const std::string& name, unsigned count, unsigned data_room, unsigned cache);
// Throws unless every mbuf is back in the pool, as it must be once the ports are closed.
void expect_no_leak(const rte_mempool& pool);

struct Settings {
    std::string devargs;  // For whoever probes the device.
    uint64_t rx_offloads = 0;
    uint64_t tx_offloads = 0;
    uint16_t rx_queues = 1;
    uint16_t tx_queues = 1;
    uint16_t rx_size = 1024;
    uint16_t tx_size = 1024;
    uint16_t mtu = RTE_ETHER_MTU;
    uint64_t rss_types = 0;         // RSS is off if there are none.
    std::optional<RssKey> rss_key;  // By default, the driver's own.
    bool interrupts = false;
    rte_mempool* rx_pool = nullptr;
    rte_mempool* tx_pool = nullptr;  // For whoever builds the packets to send.
};

// A port that has been probed. Its owner closes it.
struct EthPort {
    // Finds the first port that `matches`. The name is for the error if there is none.
    EthPort(const std::string& name, const std::function<bool(const rte_eth_dev_info&)>& matches);

    // The name of the first of these offloads that the port lacks, or null if it has them all.
    const char* missing_offload(uint64_t rx, uint64_t tx) const;
    // Configures the port, sets up its queues on that NUMA socket, and starts it.
    void start(const Settings& wanted, int socket);

    // The names of the first queue's burst functions. They are empty for net/mlx4, which has none.
    std::string rx_burst_mode() const;
    std::string tx_burst_mode() const;
    rte_eth_stats stats() const;
    bool is(std::string_view driver) const { return info.driver_name == driver; }

    uint16_t id = 0;
    rte_eth_dev_info info{};
    Mac mac{};
    Settings settings;
};

}  // namespace mlxq::harness
