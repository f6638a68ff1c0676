#pragma once

#include <optional>
#include <string>
#include <vector>

#include "state.h"

namespace mlxq::sim {

// The command line of `mlxq sim`.
struct Options {
    std::string kernel = "preload";
    std::optional<std::string> card;
    std::optional<std::string> pci_id;
    std::optional<unsigned> ports;
    std::optional<std::string> wire;
    std::optional<uint64_t> seed;
    std::optional<unsigned> per_host;
    std::optional<std::string> loss;
    std::optional<std::string> reorder;
    unsigned compress = 0;
    unsigned cqe_size = 64;
    unsigned mtu = 1500;
    bool stepped = false;
    bool until_drained = false;
    bool check_doorbells = false;
    std::vector<std::string> faults;
    std::string report;
    std::vector<std::string> command;
};

// The options once they are checked and resolved. An empty path means that there is no such file.
struct Plan {
    Config config;
    std::string capture_in;
    std::string capture_out;
    std::string guest_kernel;       // What follows `--kernel linux:`.
    std::vector<std::string> taps;  // An interface for each port.
};

bool wants_guest(const Options& options);

// Throws UsageError.
Plan make_plan(const Options& options);

}  // namespace mlxq::sim
