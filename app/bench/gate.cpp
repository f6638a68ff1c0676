#include "gate.h"

#include <map>

namespace mlxq::bench {
namespace {

// Instructions as a ratio to the stock driver's: a little over the measured figure, and never over
// the target. Lower one when its cell gets cheaper.
const std::map<std::string, double> recorded_limits{
    {"cx3/direct/base", 0.26},
    {"cx3/verbs/base", 1.22},
    {"cx3/direct/burst-1", 0.63},
    {"cx3/direct/scatter", 0.64},
    {"cx3/direct/tso", 0.54},
    {"cx3/direct/tunnel-checksum", 0.30},
    {"cx3/direct/tunnel-tso", 0.60},
    {"cx3/direct/keep-crc", 0.33},
    {"cx3/direct/vlan-filter", 0.33},
    {"cx3/direct/queues-1", 0.30},
    {"cx3/direct/queues-4", 0.30},
    {"cx4/direct/base", 0.48},
    {"cx5/direct/base", 0.39},
    {"cx5/verbs/base", 3.40},
    {"cx5/direct/groups-8", 0.42},
    {"cx5/direct/groups-24", 0.45},
    {"cx5/direct/groups-32", 0.48},
    {"cx5/direct/portable", 0.68},
    {"cx5/direct/no-fast-free", 0.45},
    {"cx5/direct/burst-1", 0.55},
    {"cx5/direct/inline", 0.48},
    {"cx5/direct/scatter", 0.65},
    {"cx5/direct/checksum", 0.35},
    {"cx5/direct/tso", 0.65},
    {"cx5/direct/tunnel-checksum", 0.35},
    {"cx5/direct/tunnel-tso", 0.65},
    {"cx5/direct/parser-checksum", 0.35},
    {"cx5/direct/parser-tso", 0.58},
    {"cx5/direct/gre-tso", 0.65},
    {"cx5/direct/geneve-tso", 0.64},
    {"cx5/direct/ip-tso", 0.59},
    {"cx5/direct/ipip-tso", 0.59},
    {"cx5/direct/keep-crc", 0.50},
    {"cx5/direct/vlan-insert", 0.50},
    {"cx5/direct/vlan-strip", 0.50},
    {"cx5/direct/vlan-filter", 0.50},
    {"cx5/direct/timestamp", 0.50},
    {"cx5/direct/mark", 0.50},
    {"cx5/direct/strides-64", 0.50},
    {"cx5/direct/strides-1500", 0.62},
    {"cx5/direct/io", 0.40},
    {"cx5/direct/io-256", 0.40},
    {"cx5/direct/io-rss", 0.45},
    {"cx5/direct/macswap", 0.40},
    {"cx5/direct/macswap-256", 0.40},
    {"cx5/direct/rss", 0.45},
    {"cx5/direct/queues-1", 0.45},
    {"cx5/direct/queues-4", 0.45},
    {"cx5/direct/pools-1000", 0.70},
    {"cx5/direct/heap-256m", 0.70},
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
