#pragma once

#include <functional>

namespace CLI {
class App;
}

namespace mlxq {

// Runs a subcommand once its arguments are parsed, and returns the exit status. An exception is
// printed as one line and exits with `exit_failure`.
using Action = std::function<int()>;

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

// Each describes its subcommand (summary, options, example) and returns what runs it.
Action bench_command(CLI::App& command);
Action plugin_command(CLI::App& command);

}  // namespace mlxq
