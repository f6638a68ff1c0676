// A shape is a short text for one kind of WQE or command, such as "mlx5 send cs_flags=0xc0". The
// report lists each shape that a run used, so that one driver's can be compared with another's.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace mlxq::sim {

// Adds a shape to the report, unless it is there already.
void record_shape(std::string_view shape);

// True the first time that this process asks about a key.
bool is_new_shape(uint64_t key);

// Like record_shape, but cheap enough to call for every WQE, as it formats only a new shape. The
// arguments must be numbers or string literals.
template <typename... Args>
void note_shape(fmt::format_string<const Args&...> format, Args... args) {
    const auto word = [](auto value) {
        if constexpr (std::is_pointer_v<decltype(value)>) {
            return reinterpret_cast<uintptr_t>(value);
        } else {
            return static_cast<uintptr_t>(value);
        }
    };
    uint64_t key = word(fmt::string_view(format).data());
    ((key = (key ^ key >> 29) * 0x9e3779b97f4a7c15 + word(args)), ...);
    if (is_new_shape(key)) {
        record_shape(fmt::vformat(format, fmt::make_format_args(args...)));
    }
}

}  // namespace mlxq::sim
