// Measures cells: mlxq beside the cheapest configuration of the stock driver.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "callgrind.h"
#include "matrix.h"

namespace mlxq::bench {

struct MeasureOptions {
    bool cycles = true;
    std::filesystem::path keep;  // Where to leave callgrind's files, if anywhere.
};

// One driver in one cell.
struct Side {
    Driver driver;
    Answer counted;
    Instructions instructions;

    bool failed() const { return !counted.error.empty(); }
};

// Medians over paired rounds, per packet.
struct Cycles {
    Cost mlxq;
    Cost stock;
    double ratio = 0;
    double noise = 0;  // Half the interquartile range of the rounds' ratios.
    bool hugepages = false;
};

struct Result {
    Cell cell;
    Side mlxq;
    Side stock;
    std::optional<Cycles> warm;
    std::optional<Cycles> cold;
    std::optional<unsigned> shared_lines;
    std::vector<std::string> errors;

    bool counted() const { return !mlxq.failed() && !stock.failed(); }
    double ratio() const {
        return mlxq.instructions.bursts.total() / stock.instructions.bursts.total();
    }
};

std::vector<Result> measure(const std::vector<Cell>& cells, const MeasureOptions& options);

}  // namespace mlxq::bench
