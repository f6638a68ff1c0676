// The port at one end of the cable, through ethdev alone.
#pragma once

#include "verdict.h"

namespace mlxq::selftest {

constexpr unsigned longest_burst = 256;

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

class End : public EthPort {
public:
    // Finds the port that has been probed for this interface.
    explicit End(const std::string& interface_name);

    void restart();

    // Polls each queue once. Returns how many frames came, the kernel's included.
    unsigned poll(unsigned burst = 32);

    rte_mbuf* to_mbuf(const Frame& frame) const;
    // One burst. It frees what the driver did not take, and says how many it took.
    unsigned send(std::span<rte_mbuf*> mbufs);
    unsigned send(std::span<const Frame> frames);

    std::optional<uint64_t> xstat(const char* name) const;
    bool has_link() const;
    bool is_mlxq() const { return is("net_mlxq"); }

    const std::string interface;
    // The frames that a case sent, without probes or the kernel's traffic.
    std::vector<Arrival> inbox;
    Bytes last_probe;
    Volume received;
    Volume sent;

private:
    Arrival read(const rte_mbuf& mbuf, uint16_t queue) const;
};

}  // namespace mlxq::selftest
