// The cells of `mlxq bench --check`, and the limits that are recorded for them.
#pragma once

#include "matrix.h"

namespace mlxq::bench {

bool is_in_gate(const Cell& cell);

// A cell with no recorded limit keeps its target.
void hold_to_recorded_limit(Cell& cell);

}  // namespace mlxq::bench
