#pragma once

#include "commands.h"

namespace mlxq::bench {

// Adds `program` to `mlxq bench`. The action runs that if it was given, and else `otherwise`.
Action with_program_command(CLI::App& bench, Action otherwise);

}  // namespace mlxq::bench
