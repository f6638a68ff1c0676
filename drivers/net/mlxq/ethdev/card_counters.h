// What the card counts for the whole port, the kernel's traffic included, since the last reset.
// Both classes are plain data, and their callers lock.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "device/netdev.h"
#include "host/pci_function.h"

namespace mlxq {

// One of the kernel's counters, which the driver can read but not reset.
struct KernelCounter {
    uint64_t last = 0;
    uint64_t total = 0;

    // A value that is lower than the last has started again from zero.
    void advance_to(uint64_t value) {
        total += value >= last ? value - last : value;
        last = value;
    }
};

// These are the basic statistics. Each is one small file in sysfs, and takes no rtnl_lock to read,
// so a polling core can afford them.
class SysfsCounters {
public:
    void open(const PciFunction& function, unsigned port);
    void reset();

    bool counts_missed() const { return counts_missed_; }
    uint64_t read_missed();
    uint64_t read_errors();

private:
    using Path = char[IBV_SYSFS_PATH_MAX];

    bool counts_missed_ = false;
    Path missed_file_ = {};
    Path statistics_directory_ = {};
    KernelCounter missed_;
    std::array<KernelCounter, 2> errors_;
};

// These are the extended statistics. A reading costs some 30 firmware commands, under rtnl_lock.
class EthtoolCounters {
public:
    struct Value {
        const char* name;  // As net/mlx5 has it.
        uint64_t count;
    };

    // Finds out which counters there are. That list then stays.
    void open(const Netdev& netdev);

    std::vector<Value> read();
    void reset();

private:
    static constexpr size_t capacity = 48;

    struct Counter : KernelCounter {
        bool exists = false;
        int position = -1;  // In ethtool's list.
    };

    void find_positions();
    void update();

    Netdev netdev_;
    size_t list_size_ = 0;
    std::array<Counter, capacity> counters_;
};

}  // namespace mlxq
