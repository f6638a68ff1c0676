// Runs a user's program once, on the stepped card, under callgrind and the meter.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace mlxq::bench {

struct ProgramRun {
    std::vector<std::string> card_options;  // For `mlxq sim`.
    std::vector<std::string> command;
    std::filesystem::path scratch;
};

struct ProgramCost {
    uint64_t instructions = 0;
    uint64_t received = 0;
    uint64_t sent = 0;
    std::filesystem::path profile;

    double per_packet() const { return static_cast<double>(instructions) / received; }
};

// The environment says which driver to load. Throws std::runtime_error with the reason why the
// program cannot be measured, and the end of its output.
ProgramCost measure_program(const ProgramRun& run);

}  // namespace mlxq::bench
