#include "timer_clock.h"

#include <gtest/gtest.h>

namespace mlxq::msg::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

Duration skew;

// A timer of 25 MHz, which is `skew` ahead on every other core.
uint64_t read_skewed_timer() {
    static bool is_other_core = false;
    is_other_core = !is_other_core;
    return (steady_clock::now().time_since_epoch() + (is_other_core ? skew : 0ns)) / 40ns;
}

TEST(TimerClock, KeepsToTheSystemsEvenIfCoresDisagree) {
    using Skewed = TimerClock<read_skewed_timer>;
    for (const Duration offset : {Duration(0), Duration(100us), Duration(-1h)}) {
        skew = offset;
        Skewed clock(25'000'000);
        Time last;
        for (const Time end = steady_clock::now() + 10 * Skewed::longest_step; last < end;) {
            const Time earliest = std::max(last, steady_clock::now() - Skewed::longest_step);
            last = clock.now();
            ASSERT_TRUE(last >= earliest && last <= steady_clock::now() + Skewed::longest_step)
                << "with a skew of " << skew.count() << " ns";
        }
    }
}

}  // namespace
}  // namespace mlxq::msg::test
