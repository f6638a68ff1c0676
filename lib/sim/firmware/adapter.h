// A ConnectX-5 as a PCI bus sees it, with one function for each port.
#pragma once

#include <deque>

#include "firmware/pci_config.h"

namespace mlxq::sim::firmware {

// BAR 0 holds the initialisation segment, the MSI-X table, and then the UARs. A value is what the
// processor reads or writes, so the card's big-endian words appear swapped.
class Function {
public:
    Function(unsigned port, Wire& wire, GuestMemory memory, SendMessage send);

    uint64_t read_bar(uint64_t offset, unsigned size);
    void write_bar(uint64_t offset, unsigned size, uint64_t value);

    // The firmware stops, and asks the driver to reset it.
    void fail() { failed_ = true; }
    bool has_failed() const { return failed_; }

    PciConfig config;
    Hca hca;

private:
    uint32_t read_segment(unsigned offset);
    void write_segment(unsigned offset, uint32_t value);

    uint64_t command_queue_ = 0;
    unsigned interface_state_ = 0;
    uint32_t health_counter_ = 0;
    bool failed_ = false;
};

class Adapter {
public:
    // `ram` is the guest's memory, from bus address 0.
    Adapter(const std::string& directory, std::span<uint8_t> ram, const SendMessage& send);

    Function& function(unsigned port) { return functions_[port]; }

    // From now on faults take their course. Before, the guest's kernel is still starting.
    void start_faults();

    // Does one round of work, and returns the number of frames moved.
    unsigned work();

private:
    std::unique_ptr<Wire> wire_;
    std::deque<Function> functions_;
    std::chrono::steady_clock::time_point made_ = std::chrono::steady_clock::now();
    bool faults_started_ = false;
};

}  // namespace mlxq::sim::firmware
