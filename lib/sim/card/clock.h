#pragma once

#include <algorithm>
#include <chrono>

#include "bytes.h"

namespace mlxq::sim {

// The card's free-running counter, and the register in which programs read it.
class Clock {
public:
    Clock(unsigned khz, void* readout) : khz_(khz), readout_(static_cast<uint64_t*>(readout)) {}

    void catch_up() {
        const auto now = std::chrono::steady_clock::now().time_since_epoch();
        const uint64_t microseconds = now / std::chrono::microseconds(1);
        ticks_ = std::max(ticks_, microseconds / 1000 * khz_ + microseconds % 1000 * khz_ / 1000);
        stamp();
    }

    // Returns a timestamp that is later than every reading so far, and no later than any to come.
    uint64_t stamp() {
        __atomic_store_n(readout_, htobe64(++ticks_), __ATOMIC_RELAXED);
        return ticks_;
    }

private:
    unsigned khz_;
    uint64_t* readout_;
    uint64_t ticks_ = 0;
};

}  // namespace mlxq::sim
