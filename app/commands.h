#pragma once

#include <functional>
#include <stdexcept>

namespace CLI {
class App;
}

namespace mlxq {

// Runs a subcommand once its arguments are parsed, and returns the exit status. An exception is
// printed as one line and exits with `exit_failure`.
using Action = std::function<int()>;

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;
constexpr int exit_signal_base = 128;  // Plus the signal's number, as in a shell.

// Arguments that parse but make no sense. Exits with `exit_usage`.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Each describes its subcommand (summary, options, example) and returns what runs it.
Action bench_command(CLI::App& command);
Action doctor_command(CLI::App& command);
Action selftest_command(CLI::App& command);
Action sim_command(CLI::App& command);
Action top_command(CLI::App& command);
Action plugin_command(CLI::App& command);

}  // namespace mlxq
