// How `mlxq selftest` runs its worker, and what the worker says.
//
//     mlxq-selftest-worker list
//     mlxq-selftest-worker KEY=VALUE... case=NAME... -- EAL_ARGUMENT...
//
// The worker's messages share one pipe with the driver's log, so that they stay in order. Each is
// a line: the mark, a word, a tab, a key, a tab and a text.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace mlxq::selftest {

constexpr std::string_view message_mark = "selftest\t";

namespace word {
constexpr std::string_view listed = "listed";    // A case's name and summary.
constexpr std::string_view fact = "fact";        // Something for the report.
constexpr std::string_view figure = "figure";    // A measurement's name and value.
constexpr std::string_view waiting = "waiting";  // The worker is still alive.
// These end a case. The worker exits after a failure, so that it cannot spoil later cases.
constexpr std::string_view passed = "passed";
constexpr std::string_view failed = "failed";
constexpr std::string_view skipped = "skipped";
}  // namespace word

// This case runs first. If it fails, the driver's other cases would mean nothing.
constexpr std::string_view cable_case = "cable";
// The start of the cable case's failure message when the ports work but nothing arrives.
constexpr std::string_view silent_cable = "no frame crossed";
// This case takes an interface down, which removes its routes.
constexpr std::string_view link_case = "link";
// This case takes too long on the model to run unless it is named.
constexpr std::string_view counter_wrap_case = "counter-wrap";

// The addresses that cases add to a port. A VF's driver adds them to the kernel's interface too.
using Mac = std::array<uint8_t, 6>;
constexpr Mac spare_mac{0x02, 0x6d, 0x6c, 0x78, 0x71, 0x01};
constexpr Mac group_mac{0x03, 0x6d, 0x6c, 0x78, 0x71, 0x01};

}  // namespace mlxq::selftest
