// Time from EAL's timer, which takes a third as long to read as the system's clock.
#pragma once

#include <rte_cycles.h>

#include <utility>

#include "protocol/wire.h"

namespace mlxq::msg {

// Not for two threads at once. It adds up steps, so a counter that is set back cannot turn it back.
class TimerClock final : public Clock {
public:
    Time now() override {
        const uint64_t cycles = rte_get_timer_cycles();
        const auto step = static_cast<int64_t>(cycles - std::exchange(last_cycles_, cycles));
        elapsed_ += Wide{static_cast<uint64_t>(std::max<int64_t>(step, 0))} * cycle_length_;
        return start_ + Duration(static_cast<int64_t>(elapsed_ >> fraction_bits));
    }

private:
    using Wide = __uint128_t;
    static constexpr unsigned fraction_bits = 32;  // Of a nanosecond.

    const uint64_t cycle_length_ = (uint64_t{std::nano::den} << fraction_bits) / rte_get_timer_hz();
    const Time start_ = std::chrono::steady_clock::now();
    uint64_t last_cycles_ = rte_get_timer_cycles();
    Wide elapsed_ = 0;
};

}  // namespace mlxq::msg
