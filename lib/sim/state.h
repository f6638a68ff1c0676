// What a run's processes share, in one mapped file. It outlives each of them, so the report is
// whole however they end, and interfaces keep their settings as a kernel's would.
#pragma once

#include <fmt/core.h>
#include <sched.h>

#include <atomic>
#include <string>
#include <string_view>

#include "bytes.h"
#include "faults.h"

namespace mlxq::sim {

// Names the run's directory, which holds these files.
constexpr const char* directory_variable = "MLXQ_SIM_DIRECTORY";
constexpr const char* state_file = "/state";
constexpr const char* inbound_file = "/inbound";
constexpr const char* outbound_file = "/outbound";
constexpr const char* switch_file = "/switch";

constexpr unsigned max_switch_processes = 256;

enum class WireKind : uint8_t { program, loop, pair, gen, pcap, tap, switched };

struct Config {
    uint16_t pci_id = 0x1017;
    unsigned ports = 1;
    unsigned mtu = 1500;
    unsigned mlx4_cqe_size = 64;
    unsigned compress = 0;
    WireKind wire = WireKind::loop;
    bool stepped = false;
    bool has_guest = false;  // Linux drives the card, from a virtual machine.
    bool until_drained = false;
    bool checks_doorbells = false;
    bool seeded = false;
    uint64_t seed = 0;
    unsigned per_host = 1;  // This and the next two apply only to the switch.
    double loss = 0;        // This and `reorder` are probabilities for each frame.
    double reorder = 0;
};

class Counter {
public:
    void add(int64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
    uint64_t value() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{};
};

// One counter for each value of an enumeration that ends in `count`.
template <typename Key>
class Counters {
public:
    Counter& operator[](Key key) { return counters_[static_cast<size_t>(key)]; }
    const Counter& operator[](Key key) const { return counters_[static_cast<size_t>(key)]; }

    uint64_t total() const {
        uint64_t sum = 0;
        for (const Counter& counter : counters_) {
            sum += counter.value();
        }
        return sum;
    }

private:
    std::array<Counter, static_cast<size_t>(Key::count)> counters_;
};

enum class Drop : uint8_t {
    kernel,
    rule,
    no_buffer,
    over_mtu,
    over_buffer,
    link_down,
    vport_filter,
    queue_not_ready,
    queue_error,
    tx_link_down,
    tx_over_mtu,
    tx_wire_full,
    tx_to_vf,
    count
};
// Those from `uar` on are the firmware's alone.
enum class Object : uint8_t {
    context,
    pd,
    mr,
    channel,
    cq,
    qp,
    wq,
    table,
    flow,
    uar,
    eq,
    transport_domain,
    umem,
    sq,
    tir,
    tis,
    flow_table,
    flow_group,
    counter,
    count
};
enum class Direction : uint8_t { rx, tx, count };
enum class Cast : uint8_t { unicast, multicast, broadcast, count };
enum class Switched : uint8_t {
    hosts,
    processes,
    forwarded,
    flooded,
    own_port,
    lost,
    reordered,
    overflowed,
    count
};

struct Traffic {
    Counters<Cast> frames;
    Counters<Cast> bytes;
};

struct PortCounters {
    Counter offered;
    Counter received;
    Traffic in;  // Frames that passed the port's MTU and, on a VF, its address filter.
    Traffic out;
    Counters<Drop> drops;
};

struct Interface {
    Mac mac{};
    std::array<uint8_t, 4> ipv4{};
    std::atomic<unsigned> mtu;
    std::atomic<unsigned> flags;
    std::atomic<bool> plugged{true};
    bool rx_pause = true;
    bool tx_pause = true;
    unsigned address_count = 0;
    std::array<Mac, 1024> addresses{};  // Further unicast and multicast addresses.

    std::span<const Mac> extra_addresses() const { return {addresses.data(), address_count}; }
    void set_default_addresses(uint8_t host, unsigned port);
    bool has_address(const Mac& address) const;
    // Whether the interface's addresses and modes let a frame for this destination in.
    bool accepts(const Mac& destination) const;
};

using HostInterfaces = std::array<Interface, max_ports>;

// Set once this process has joined the switch.
inline HostInterfaces* own_host = nullptr;

// The run's interfaces, unless this process is on a host of its own.
class Interfaces {
public:
    Interface& operator[](size_t port) { return (own_host != nullptr ? *own_host : shared_)[port]; }
    const Interface& operator[](size_t port) const {
        return (own_host != nullptr ? *own_host : shared_)[port];
    }

private:
    HostInterfaces shared_;
};

struct Violation {
    std::array<char, 32> check{};
    std::array<char, 224> message{};
};

struct RunState {
    explicit RunState(const Config& config);

    const CardType& card() const { return *find_card(config.pci_id); }
    // The card with the capabilities that the faults leave it.
    CardType card_as_staged(unsigned port) const;
    bool link_up(unsigned port) const;
    // The link's state on the kernel's interface, which may lag behind link_up().
    bool has_carrier(unsigned port) const;
    // Whether mlx4_core or mlx5_core drives the port's PCI function.
    bool is_bound(unsigned port) const;
    bool is_ethernet(unsigned port) const;
    bool has_interface(unsigned port) const;
    // In a bond, only the first port has an RDMA port, which serves both.
    bool has_rdma_port(unsigned port) const;

    Config config;
    cpu_set_t cpus{};  // Where the card's thread may run: EAL pins the thread that starts it.
    Interfaces interfaces;
    std::array<PortCounters, max_ports> ports;
    std::array<int, max_ports> taps{};  // File descriptors, which COMMAND inherits.
    Faults faults;
    // The faults' sysfs_version() when sysfs was last written.
    std::atomic<uint64_t> sysfs_version{};
    Counter commands;
    Counter ethtool_readings;
    Counter doorbells;
    Counters<Direction> descriptor_bytes;
    Counters<Direction> completion_bytes;
    Counter tx_completions;
    Counter compressed_groups;
    Counter error_completions;
    Counters<Object> objects;
    Counters<Switched> switched;
    uint64_t replay_frames = 0;
    Counter replayed;
    Counter replay_offset;
    Counter rounds_with_unread;  // It grows while the program has received frames to read.
    std::atomic<unsigned> violation_count{};
    std::array<Violation, 64> violations;  // Only the first ones are kept.
    std::atomic<unsigned> shape_count{};
    std::array<std::array<char, 128>, 2048> shapes{};
};

// Each makes the state the one that run() returns. They throw std::system_error.
RunState& create_state(const std::string& directory, const Config& config);
RunState& open_state(const std::string& directory);

inline RunState* current_run = nullptr;

inline RunState& run() {
    return *current_run;
}

void record_violation(std::string_view check, std::string_view message);

// Reports that the program did something whose result on a real card is undefined. This fails the
// run.
template <typename... Args>
void violation(std::string_view check, fmt::format_string<Args...> format, Args&&... args) {
    record_violation(check, fmt::format(format, std::forward<Args>(args)...));
}

// Counts an error CQE, and prints the reason for the first few.
void note_error_completion(std::string_view reason);

std::string report_json(const RunState& state);

}  // namespace mlxq::sim
