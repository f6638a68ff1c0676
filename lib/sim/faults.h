// The faults that a run can stage, and which of them are in force.
#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "card/catalog.h"

namespace mlxq::sim {

enum class Fault : uint8_t {
    // These six strike one frame. The others are conditions, which last.
    corrupt,
    chatter,
    rx_error,
    rx_length_error,
    bad_fcs,
    tx_error,
    rx_stall,
    tx_stall,
    link_down,
    no_carrier,
    bad_offloads,
    bad_steering,
    fatal,
    remove,
    fail_command,
    memlock,
    no_net_raw,
    no_net_admin,
    no_access,
    no_capabilities,
    no_devx,
    min_inline,
    old_kernel,
    no_steering,
    no_netdev,
    no_uverbs,
    no_ib_driver,
    no_en_driver,
    no_provider,
    unbound,
    vfio,
    infiniband,
    bond,
    switchdev,
    sriov,
    no_verbs_link,
    slow_pcie,
    hide,
    count
};
constexpr size_t fault_count = static_cast<size_t>(Fault::count);

struct FaultKind {
    enum class Scope : uint8_t { port, function, machine };

    std::string_view name;
    Scope scope;
    std::string_view keys;  // The keys that it takes, separated by commas.
    std::string_view summary;
};

const FaultKind& kind_of(Fault fault);
// Whether it is a fault of the card itself, and not of its kernel or host.
bool is_the_cards(Fault fault);

struct FaultSpec {
    Fault fault{};
    std::optional<unsigned> port;  // With no port, the fault applies to all.
    uint64_t after = 0;
    uint64_t every = 0;
    uint64_t ms = 0;
    uint64_t nth = 1;
    uint64_t times = 1;
    uint64_t error = ENOMEM;
    uint64_t bytes = 65536;
    uint64_t mode = 1;
    std::string text;  // A command's name, or a path.
};

// Reads NAME[,key=value...]. Throws std::invalid_argument, which says what would work.
FaultSpec parse_fault(std::string_view text);

// Throws std::invalid_argument if a `hide` fault names no file of the model.
void check_hidable(const FaultSpec& spec, const std::string& directory);

// Part of the run's shared state, so any process may stage a fault for the others.
class Faults {
public:
    static constexpr size_t max_text = 255;

    // Throws std::invalid_argument.
    void stage(const FaultSpec& spec);
    void clear(const FaultSpec& spec);
    void clear_all();
    // Begins and ends the conditions whose time has come.
    void advance();
    // Makes the conditions that are in force last this much longer.
    void prolong(uint64_t ms);

    bool active(Fault fault, unsigned port = 0) const {
        return any_staged_ && slot(fault, port).active;
    }
    // Whether the fault strikes the port's next frame or WQE.
    bool strikes(Fault fault, unsigned port);
    // The errno with which this command is to fail, or 0.
    int command_error(std::string_view name, bool is_teardown);
    uint64_t memlock_bytes() const { return memlock_bytes_; }
    InlineMode inline_mode() const { return inline_mode_; }
    std::vector<std::string> hidden_paths() const;

    uint64_t strike_count(Fault fault, unsigned port) const { return slot(fault, port).strikes; }
    uint64_t strike_count(Fault fault) const;
    // Grows whenever sysfs has to change.
    uint64_t sysfs_version() const { return sysfs_version_; }

private:
    using Text = std::array<char, max_text + 1>;

    struct Slot {
        std::atomic<bool> waiting;
        std::atomic<bool> active;
        std::atomic<uint64_t> due;  // The frame count at which the fault begins.
        std::atomic<uint64_t> every;
        std::atomic<uint64_t> ms;
        std::atomic<uint64_t> until_ms;
        std::atomic<uint64_t> strikes;
    };

    Slot& slot(Fault fault, unsigned port) const;
    void keep_details(const FaultSpec& spec);
    void advance(Fault fault, unsigned port);
    void set_active(Fault fault, Slot& slot, bool active);

    mutable std::array<std::array<Slot, max_ports>, fault_count> slots_{};
    std::atomic<bool> any_staged_{};
    std::atomic<uint64_t> sysfs_version_{};
    std::atomic<uint64_t> memlock_bytes_{};
    std::atomic<InlineMode> inline_mode_{};
    std::atomic<int64_t> commands_to_pass_{};
    std::atomic<int64_t> commands_to_fail_{};
    std::atomic<int> command_error_{};
    Text command_name_{};
    std::array<Text, 16> hidden_{};
};

}  // namespace mlxq::sim
