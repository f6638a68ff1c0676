// What `mlxq bench` asks of its worker, and what it gets back. Each travels as one line of JSON.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mlxq::bench {

// A whole loop is timed as one span from Rx to Tx, as testpmd's forwarding mode of that name runs.
enum class Loop {
    none,     // The bursts are timed apart, and the packets are checked between them.
    io,       // No frame is touched.
    macswap,  // Each frame's addresses are swapped.
};

// What is forwarded, and with which offloads. It is the same for both drivers of a comparison.
struct Workload {
    std::vector<unsigned> frame_sizes{64};  // Used in turn.
    unsigned burst = 32;                    // Frames that wait at each poll; 0 is an empty poll.
    unsigned queues = 1;
    unsigned descriptors = 1024;
    bool rx_checksum = false;
    bool tx_checksum = false;
    bool fast_free = false;
    bool scatter = false;
    bool rss = false;
    bool rss_hash = false;
    bool keep_crc = false;
    bool timestamp = false;
    bool vlan_strip = false;  // With this or the filter, frames arrive with a tag.
    bool vlan_filter = false;
    bool vlan_insert = false;
    bool mark = false;  // A flow rule marks every frame.
    // The kind of tunnel that Tx offloads reach into, as in RTE_MBUF_F_TX_TUNNEL_*, if any. "UDP"
    // frames are VXLAN's, and "IP" frames are IP-in-IP.
    std::string tunnel;
    unsigned tso_size = 0;
    Loop loop = Loop::none;
    unsigned bursts_waiting = 1;  // How many bursts a whole loop finds after each step of the card.
    // These make each frame be copied before it is sent: to the next of `tx_pools` pools, or one
    // hugepage further on in a block of `tx_heap_megabytes` of EAL's heap.
    unsigned tx_pools = 0;
    unsigned tx_heap_megabytes = 0;

    bool operator==(const Workload&) const = default;
};

// The offloads that a workload turns on, by their names in rte_eth_dev_rx_offload_name and its
// twin.
std::vector<std::string> rx_offloads_of(const Workload& workload);
std::vector<std::string> tx_offloads_of(const Workload& workload);

struct Driver {
    std::string name;        // As rte_eth_dev_info must give it.
    std::string device;      // For rte_dev_probe, with its devargs.
    unsigned card_port = 0;  // The model's port behind `device`.
    std::string burst_mode;  // How the names of both burst modes must begin.
    bool portable = false;   // Forbids vector code, as --force-max-simd-bitwidth=64 does.

    bool operator==(const Driver&) const = default;
};

enum class Task {
    count,    // Instructions of one driver, under callgrind.
    time,     // Cycles of two drivers, in paired rounds.
    sharing,  // Cache lines that more than one queue of a driver writes.
};

struct Request {
    Task task = Task::count;
    Workload workload;
    std::vector<Driver> drivers;

    bool operator==(const Request&) const = default;
};

// What would cross PCIe.
struct BusLoad {
    double doorbells = 0;
    double descriptor_bytes = 0;
    double completion_bytes = 0;
};

struct Cost {
    double rx = 0;
    double tx = 0;
    double loop = 0;  // Cycles of a whole loop, which are not told apart.

    double total() const { return rx + tx + loop; }
};

// Cycles per packet in one round, by the driver's place in the request.
using Round = std::vector<Cost>;

struct Answer {
    std::string error;

    // Task::count
    std::string rx_mode;
    std::string tx_mode;
    unsigned packets = 0;       // For a workload of empty polls, it counts polls.
    unsigned dump = 0;          // The suffix of callgrind's file.
    BusLoad bus;                // Per packet.
    uint64_t memory_bytes = 0;  // What the started queues take of EAL's heap.

    // Task::time
    std::vector<Round> warm;
    std::vector<Round> cold;
    bool hugepages = false;

    // Task::sharing
    unsigned shared_lines = 0;
};

// The worker prints this line once EAL is up. Other lines that are no answer are its log.
inline constexpr const char* worker_ready = "worker ready";

std::string encode(const Request& request);
std::string encode(const Answer& answer);
Request decode_request(const std::string& text);
Answer decode_answer(const std::string& text);

}  // namespace mlxq::bench
