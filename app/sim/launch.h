#pragma once

#include "sim/options.h"

namespace mlxq::sim {

constexpr int exit_violation = 99;

// Runs the command on a new card or the one that it attaches to, and returns the exit status.
int launch(const Options& options);

}  // namespace mlxq::sim
