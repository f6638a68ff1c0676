// How a case ends, and how it waits.
#pragma once

#include <chrono>

#include "harness/ethdev.h"
#include "selftest/protocol.h"

namespace mlxq::selftest {

using namespace harness;

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Thrown to skip a case. Any other exception fails it.
struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void skip_if(bool condition, const std::string& reason) {
    if (condition) {
        throw Skip(reason);
    }
}

void say(std::string_view word, std::string_view key, std::string_view text = {});

// Tells `mlxq selftest`, now and then, that the driver has not hung.
void show_life();

// Tries `done` until it holds, and says whether it did in time.
bool wait_for(Seconds limit, const std::function<bool()>& done);

}  // namespace mlxq::selftest
