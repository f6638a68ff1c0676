// MPI ping-pong over mlxq's provider, beside Open MPI's own transports.
#pragma once

#include <string>
#include <vector>

namespace mlxq::bench {

// The median of the rounds, and their extremes.
struct Spread {
    double median = 0;
    double least = 0;
    double most = 0;
};

struct MpiTransport {
    std::string name;
    std::string description;
    Spread latency;    // One way, of 8 bytes, in microseconds.
    Spread bandwidth;  // Of 1 MiB messages, in GB/s.
    double lost = 0;   // The share of frames that was in fact dropped.
};

// A ratio of two transports, taken in each round.
struct MpiTarget {
    std::string quantity;
    Spread ratio;
    double limit = 0;
    bool is_ceiling = false;

    bool met() const { return is_ceiling ? ratio.median <= limit : ratio.median >= limit; }
};

struct MpiResult {
    unsigned rounds = 0;
    std::vector<MpiTransport> transports = {};
    std::vector<MpiTarget> targets = {};
    std::string error = {};  // If there is one, nothing was measured.
};

constexpr const char* mpi_caveat = "These are software costs on one machine, with no NIC.";

// What is missing, or nothing.
std::string why_mpi_cannot_run();
MpiResult measure_mpi(unsigned rounds);

}  // namespace mlxq::bench
