// The port at one end of the cable, through ethdev alone.
#pragma once

#include <rte_ethdev.h>

#include <memory>

#include "frames.h"
#include "verdict.h"

namespace mlxq::selftest {

constexpr unsigned longest_burst = 256;

using Pool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;
// With no cache, it hands its mbufs out in turn.
Pool make_pool(const char* name, unsigned count, unsigned data_room, unsigned cache);

struct Settings {
    std::string devargs;  // For ConnectX-4 and later.
    uint64_t rx_offloads = 0;
    uint64_t tx_offloads = 0;
    uint16_t rx_queues = 1;
    uint16_t tx_queues = 1;
    uint16_t rx_size = 1024;
    uint16_t tx_size = 1024;
    uint16_t mtu = RTE_ETHER_MTU;
    std::optional<RssKey> rss;
    bool interrupts = false;
    rte_mempool* rx_pool = nullptr;
    rte_mempool* tx_pool = nullptr;
};

// What came with a frame.
struct Arrival {
    Bytes bytes;
    uint16_t queue = 0;
    uint16_t segments = 0;
    uint16_t vlan = 0;
    uint64_t flags = 0;
    uint32_t packet_type = 0;
    uint32_t hash = 0;
    uint32_t mark = 0;
    uint32_t crc = 0;
    uint64_t timestamp = 0;
};

struct Volume {
    uint64_t packets = 0;
    uint64_t bytes = 0;
};

class End {
public:
    // Finds the port that has been probed for this interface.
    explicit End(std::string interface_name);

    void start(const Settings& wanted);
    void restart();

    // One burst on each queue. Returns how many frames came, strangers included.
    unsigned poll(unsigned burst = 32);

    rte_mbuf* to_mbuf(const Frame& frame) const;
    // One burst. It frees what the driver did not take, and says how many it took.
    unsigned send(std::span<rte_mbuf*> mbufs);
    unsigned send(std::span<const Frame> frames);

    rte_eth_stats stats() const;
    std::optional<uint64_t> xstat(const char* name) const;
    bool has_link() const;
    bool is(std::string_view driver) const { return info.driver_name == driver; }
    bool is_mlxq() const { return is("net_mlxq"); }

    const std::string interface;
    uint16_t id = 0;
    rte_eth_dev_info info{};
    Mac mac{};
    Settings settings;

    std::vector<Arrival> inbox;  // The frames of cases.
    Bytes last_probe;
    Volume received;
    Volume sent;

private:
    Arrival read(const rte_mbuf& mbuf, uint16_t queue) const;
};

}  // namespace mlxq::selftest
