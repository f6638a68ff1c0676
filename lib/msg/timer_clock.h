// The system's steady clock, read at a fraction of the cost: EAL's timer fills in between readings.
#pragma once

#include <rte_cycles.h>

#include <algorithm>
#include <utility>

#include "protocol/wire.h"

namespace mlxq::msg {

inline uint64_t read_eal_timer() {
    return rte_get_timer_cycles();
}

// It is not thread-safe. It never goes backwards, and is off by `longest_step` at most, even if the
// cores' timers disagree.
template <uint64_t (*read_cycles)() = read_eal_timer>
class TimerClock final : public Clock {
public:
    static constexpr Duration longest_step = std::chrono::milliseconds(1);

    explicit TimerClock(uint64_t frequency = rte_get_timer_hz())
        : cycle_length_((uint64_t{std::nano::den} << fraction_bits) / frequency),
          most_cycles_(frequency / (std::chrono::seconds(1) / longest_step)) {}

    Time now() override {
        // A step backwards wraps round to a very long one.
        uint64_t step = read_cycles() - cycles_then_;
        if (step > most_cycles_) [[unlikely]] {
            cycles_then_ += std::exchange(step, 0);
            then_ = std::chrono::steady_clock::now();
        }
        return latest_ = std::max(latest_, then_ + Duration(step * cycle_length_ >> fraction_bits));
    }

private:
    static constexpr unsigned fraction_bits = 32;  // cycle_length_ is in fixed-point nanoseconds.

    const uint64_t cycle_length_;
    const uint64_t most_cycles_;
    uint64_t cycles_then_ = read_cycles();
    Time then_ = std::chrono::steady_clock::now();
    Time latest_;
};

}  // namespace mlxq::msg
