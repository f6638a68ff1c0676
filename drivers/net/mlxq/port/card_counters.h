#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <vector>

#include "burst/bursts.h"
#include "device/netdev.h"

namespace mlxq {

// What the card counts for the whole port, the kernel's traffic included, since the last reset.
// Plain data. The caller locks.
class CardCounters {
public:
    struct Value {
        const char* name;  // As net/mlx5 has it.
        uint64_t count;
    };

    struct Reading {
        std::vector<Value> values;
        uint64_t missed = 0;
        uint64_t errors = 0;
    };

    // Finds out which counters there are. That list then stays.
    void open(Family family, const Netdev& netdev, const std::string& missed_file);

    Reading read();
    void reset();

private:
    static constexpr size_t capacity = 48;

    struct Counter {
        bool exists = false;
        int position = -1;  // In ethtool's list.
        uint64_t last = 0;
        uint64_t total = 0;
    };

    void find_positions();
    void update();

    Family family_ = Family::mlx5;
    Netdev netdev_;
    size_t list_size_ = 0;
    std::array<Counter, capacity> counters_;
    Counter missed_;
    char missed_file_[IBV_SYSFS_PATH_MAX + 64] = {};
};

}  // namespace mlxq
