#include "gate.h"

#include <map>

namespace mlxq::bench {
namespace {

// Instructions as a ratio to the stock driver's: a little over the measured figure, and never over
// the target. Lower one when its cell gets cheaper.
const std::map<std::string, double> recorded_limits{
    {"cx3/direct/base", 0.37},       {"cx3/verbs/base", 1.22},
    {"cx5/direct/base", 0.45},       {"cx5/direct/groups-8", 0.42},
    {"cx5/direct/groups-24", 0.45},  {"cx5/direct/groups-32", 0.48},
    {"cx5/direct/portable", 0.68},   {"cx5/direct/no-fast-free", 0.47},
    {"cx5/direct/burst-1", 0.85},    {"cx5/verbs/base", 3.40},
    {"cx5/direct/scatter", 0.88},    {"cx5/direct/checksum", 0.36},
    {"cx5/direct/tso", 1.00},        {"cx5/direct/rss", 0.48},
    {"cx5/direct/queues-1", 0.48},   {"cx5/direct/queues-4", 0.48},
    {"cx3/direct/queues-1", 0.38},   {"cx3/direct/queues-4", 0.38},
    {"cx5/direct/pools-1000", 0.90}, {"cx5/direct/heap-256m", 0.80},
};

}  // namespace

bool is_in_gate(const Cell& cell) {
    return recorded_limits.contains(cell.name());
}

// The limits were recorded on a CPU with AVX2.
void hold_to_recorded_limit(Cell& cell) {
    if (is_in_gate(cell) && cpu_has_avx2()) {
        cell.limits.instructions = recorded_limits.at(cell.name());
    }
}

}  // namespace mlxq::bench
