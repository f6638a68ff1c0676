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
constexpr const char* inbound_file = "/inbound";  // The port's number follows.
constexpr const char* outbound_file = "/outbound";
constexpr const char* switch_file = "/switch";

constexpr unsigned max_switch_processes = 256;

enum class WireKind : uint8_t { program, loop, pair, gen, pcap, tap, switched };

// What `gen` offers a port.
struct Generated {
    unsigned size = 0;  // Without the CRC. 0 stands for IMIX.
    bool is_tcp = false;
    bool is_ipv6 = false;
    uint64_t flows = 256;
    uint64_t count = 0;  // This and `rate` are 0 where there is no limit.
    uint64_t rate = 0;
};

struct PortWire {
    WireKind kind = WireKind::loop;
    Generated generated;
    bool is_timed = false;  // Frames come at their own times, whether or not they find a buffer.
    bool has_out_file = false;
};
using Wiring = std::array<PortWire, max_ports>;

struct Config {
    uint16_t pci_id = 0x1017;
    unsigned ports = 1;
    unsigned mtu = 1500;
    unsigned mlx4_cqe_size = 64;
    unsigned compress = 0;
    Wiring wire{};
    bool pauses = false;
    bool captures = false;
    bool stepped = false;
    bool has_guest = false;  // Linux drives the card, from a virtual machine.
    bool until_drained = false;
    bool checks_doorbells = false;
    bool seeded = false;
    uint64_t seed = 0;
    unsigned per_host = 1;  // This and the next two apply only to the switch.
    double loss = 0;        // This and `reorder` are probabilities for each frame.
    double reorder = 0;

    bool is_switched() const { return wire[0].kind == WireKind::switched; }
};

inline void raise_to(std::atomic<uint64_t>& shared, uint64_t value) {
    for (uint64_t seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
    }
}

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
    matcher,
    counters,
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

// The frames that come to a port from a capture, a generator or a TAP. They are numbered, because
// each process on the port steers every one of them, and yet each must be counted once.
class Input {
public:
    static constexpr uint64_t endless = UINT64_MAX;

    enum class Sighting : uint8_t {
        first,
        first_to_match,  // Other processes have seen it, and none of their rules matched.
        repeated,
        forgotten,  // This process is thousands of frames behind another.
    };
    Sighting sight(uint64_t number, bool matches_a_rule);

    bool is_finite() const { return frames != 0 && frames != endless; }
    uint64_t left() const { return is_finite() ? frames - position : 0; }

    uint64_t frames = 0;      // In all.
    uint64_t lap_frames = 0;  // These four describe one pass over a capture.
    uint64_t lap_nanoseconds = 0;
    uint64_t longest_gap_nanoseconds = 0;
    uint64_t skipped = 0;
    std::atomic<uint64_t> position{};       // How many the foremost process has been offered.
    std::atomic<uint64_t> rules_changed{};  // The last time in any process, on the steady clock.

private:
    // For each recent frame: bits 31:1 count the laps of this array, and bit 0 says that it
    // matched.
    std::array<std::atomic<uint32_t>, 8192> sightings_{};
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
    std::array<Input, max_ports> inputs;
    std::atomic<int> spool_error{};  // The errno with which the outbound spool refused a frame.
    Counter rounds_with_unread;      // It grows while the program has received frames to read.
    std::atomic<unsigned> violation_count{};
    std::array<Violation, 64> violations;  // Only the first ones are kept.
    std::atomic<unsigned> shape_count{};
    std::array<std::array<char, 128>, 2048> shapes{};
};

// Each makes the state the one that run() returns. They throw std::system_error.
RunState& create_state(const std::string& directory, const Config& config);
RunState& open_state(const std::string& directory);
// Whether any process that has called open_state() is left.
bool is_state_in_use(const std::string& directory);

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

// The cause's key in the report.
const char* name_of(Drop cause);
std::string report_json(const RunState& state, const std::string& failure = "");

}  // namespace mlxq::sim
