// Prints results on stdout.
#pragma once

#include <vector>

#include "measure.h"
#include "targets.h"

namespace mlxq::bench {

void print_tables(const std::vector<Result>& results, const std::vector<Verdict>& verdicts);
void print_json(const std::vector<Result>& results, const std::vector<Verdict>& verdicts);

}  // namespace mlxq::bench
