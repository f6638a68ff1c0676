// The cases that are measured, each with its peer and its limits.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol.h"

namespace mlxq::bench {

// Options of `mlxq sim`.
struct Card {
    std::string name;
    unsigned compress = 0;
    unsigned cqe_size = 0;  // 0 is the card's default.

    bool is_mlx4() const { return name == "cx3"; }
    bool operator==(const Card&) const = default;
};

// The most that a cell may cost. Ratios are to the stock driver.
struct Limits {
    std::optional<double> instructions;
    std::optional<double> tx_instructions;
    std::optional<double> warm_cycles;
    std::optional<double> cold_cycles;
    std::optional<double> outside_rdma_core;  // Instructions per packet.
    // The one-queue cell whose cost this one must stay level with.
    std::string level_with;
    bool no_shared_lines = false;
};

struct Cell {
    Card card;
    std::string path;
    std::string variation;
    Workload workload;
    Driver mlxq;
    std::vector<Driver> peers;  // Configurations of the stock driver. The cheapest one counts.
    Limits limits;

    std::string name() const { return card.name + "/" + path + "/" + variation; }
    bool is_direct() const { return path == "direct"; }
    bool is_base() const { return variation == "base"; }
};

bool cpu_has_avx2();
std::vector<Cell> whole_matrix();

// Whether a shell pattern matches one or more whole parts of the cell's name.
bool matches(const Cell& cell, const std::string& filter);

}  // namespace mlxq::bench
