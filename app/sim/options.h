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
    std::vector<std::string> wires;
    std::optional<unsigned> repeat;
    std::optional<uint64_t> seed;
    std::optional<unsigned> per_host;
    std::optional<std::string> loss;
    std::optional<std::string> reorder;
    unsigned compress = 0;
    unsigned cqe_size = 64;
    unsigned mtu = 1500;
    bool stepped = false;
    bool until_drained = false;
    bool paced = false;
    bool pause = false;
    bool check_doorbells = false;
    std::optional<std::string> name;
    std::optional<std::string> attach;
    std::vector<std::string> faults;
    std::vector<std::string> cleared_faults;
    std::string capture;
    std::string report;
    std::vector<std::string> command;
};

// What is at the far end of a port's wire. An empty name means that there is no such thing.
struct WireEnd {
    std::string in;
    std::string out;
    std::string tap;
};

// The options once they are checked and resolved.
struct Plan {
    Config config;
    std::array<WireEnd, max_ports> ends;
    unsigned repeat = 1;  // 0 is for ever.
    std::string capture;
    std::string guest_kernel;  // What follows `--kernel linux:`.
};

bool wants_guest(const Options& options);

// These throw UsageError. The second is a part of the first, and also sets the number of ports.
Plan make_plan(const Options& options);
void choose_wires(const Options& options, Plan& plan);

// Whether writing to one would spoil the other. They need not exist yet.
bool same_file(const std::string& one, const std::string& other);

}  // namespace mlxq::sim
