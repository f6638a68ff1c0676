// Prints results on stdout.
#pragma once

#include <optional>
#include <vector>

#include "measure.h"
#include "mpi/compare.h"
#include "targets.h"

namespace mlxq::bench {

void print_tables(const std::vector<Result>& results, const std::vector<Verdict>& verdicts);
void print_mpi_tables(const MpiResult& mpi);
// Names the cells, and the offloads that each turns on.
void print_list_json(const std::vector<Cell>& cells);
void print_json(const std::vector<Result>& results, const std::vector<Verdict>& verdicts,
                const std::optional<MpiResult>& mpi);

}  // namespace mlxq::bench
