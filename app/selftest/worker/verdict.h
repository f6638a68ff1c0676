// How a case ends, and how it waits.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>

#include "selftest/protocol.h"

namespace mlxq::selftest {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Any other exception fails the case.
struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <typename... Arguments>
void expect(bool holds, fmt::format_string<Arguments...> complaint, Arguments&&... arguments) {
    if (!holds) {
        throw std::runtime_error(fmt::format(complaint, std::forward<Arguments>(arguments)...));
    }
}

inline void skip_if(bool condition, const std::string& reason) {
    if (condition) {
        throw Skip(reason);
    }
}

// For DPDK's calls, which return a negative errno.
void check(int result, const char* call);
#define CHECKED(function, ...) ::mlxq::selftest::check(function(__VA_ARGS__), #function)

void say(std::string_view word, std::string_view key, std::string_view text = {});

// Tells `mlxq selftest`, now and then, that the driver has not hung.
void show_life();

// Tries `done` until it holds, and says whether it did in time.
bool wait_for(Seconds limit, const std::function<bool()>& done);

}  // namespace mlxq::selftest
