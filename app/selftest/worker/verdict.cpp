#include "verdict.h"

#include <cstdio>
#include <thread>

namespace mlxq::selftest {

// The message starts with a newline, as a driver may have left its last log line unfinished.
void say(std::string_view word, std::string_view key, std::string_view text) {
    fmt::print("\n{}{}\t{}\t{}\n", message_mark, word, key, text);
    std::fflush(stdout);
}

void show_life() {
    static Clock::time_point last;
    if (Clock::now() - last > Seconds(0.25)) {
        last = Clock::now();
        say(word::waiting, "");
    }
}

// The clock is read first, so that a process that was held up gets one more try.
bool wait_for(Seconds limit, const std::function<bool()>& done) {
    for (const auto start = Clock::now();;) {
        const bool late = Clock::now() - start > limit;
        if (done()) {
            return true;
        }
        if (late) {
            return false;
        }
        show_life();
        std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
}

}  // namespace mlxq::selftest
