// How `mlxq bench program` talks to the meter, which it preloads into the user's program.
#pragma once

#include <string_view>

namespace mlxq::bench::meter {

constexpr std::string_view library_name = "mlxq-bench-meter.so";

// The plugin to load. Without it, the stock driver is measured.
constexpr const char* plugin_variable = "MLXQ_METER_PLUGIN";
// What the stock driver needs to start on the card.
constexpr const char* stock_devargs_variable = "MLXQ_METER_STOCK_DEVARGS";
// The file to which the meter appends a line at each step. It begins with one of the words below.
constexpr const char* events_variable = "MLXQ_METER_EVENTS";

constexpr const char* eal_called = "eal";
constexpr const char* port_started = "port";
constexpr const char* polling = "polling";
constexpr const char* counted = "counted";  // Then the pid, and the packets received and sent.
constexpr const char* failed = "failed";    // Then why.

}  // namespace mlxq::bench::meter
