#include "matrix.h"

#include <fnmatch.h>

#include <deque>

namespace mlxq::bench {
namespace {

// Limits are those of "Targets" in doc/performance.md.
constexpr double avx2_warm_limit = 0.6;
constexpr double avx2_cold_limit = 0.9;
constexpr double portable_limit = 0.70;

bool cpu_has_avx2() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

Driver stock_driver(const Card& card) {
    if (card.is_mlx4()) {
        return {.name = "net_mlx4", .device = "0000:3b:00.0,port=0", .burst_mode = ""};
    }
    // Its default flow engine needs DevX, which the model lacks. The bursts are the same.
    return {.name = "mlx5_pci", .device = "0000:3b:00.0,dv_flow_en=0", .burst_mode = ""};
}

// 64-byte frames in bursts of 32, with Rx checksums and fast free where both drivers have them.
Cell base_cell(const std::string& card, const std::string& path) {
    Cell cell;
    cell.card.name = card;
    cell.path = path;
    cell.variation = "base";
    cell.workload.rx_checksum = cell.is_direct();
    cell.workload.fast_free = !cell.card.is_mlx4();
    cell.mlxq = {.name = "net_mlxq",
                 .device = "net_mlxq0,iface=sim1,path=" + path,
                 .card_port = 1,
                 .burst_mode = path};
    cell.peers = {stock_driver(cell.card)};
    if (cell.is_direct()) {
        cell.mlxq.burst_mode += cell.card.is_mlx4() ? " mlx4" : " mlx5";
        cell.limits.instructions = 1.0;
    }
    return cell;
}

void give_both_drivers(Cell& cell, const std::string& devargs) {
    cell.mlxq.device += "," + devargs;
    for (Driver& peer : cell.peers) {
        peer.device += "," + devargs;
    }
}

// net/mlx5's vector Rx and multi-packet send win on full bursts of plain frames. Elsewhere it gets
// to try without them.
void try_scalar_peers(Cell& cell) {
    if (cell.card.is_mlx4()) {
        return;
    }
    for (const char* devargs : {",rx_vec_en=0", ",txq_mpw_en=0", ",rx_vec_en=0,txq_mpw_en=0"}) {
        Driver peer = cell.peers.front();
        peer.device += devargs;
        cell.peers.push_back(peer);
    }
}

void hold_to_avx2_target(Cell& cell, double instructions) {
    cell.gates_ci = true;
    if (cpu_has_avx2()) {
        cell.mlxq.burst_mode += " avx2";
        cell.limits.instructions = instructions;
        cell.limits.warm_cycles = avx2_warm_limit;
        cell.limits.cold_cycles = avx2_cold_limit;
    }
}

// The cells of one card and path. Each differs from the base cell along one axis.
class Family {
public:
    Family(const std::string& card, const std::string& path) : plain_(base_cell(card, path)) {
        cells_.push_back(plain_);
    }

    Cell& base() { return cells_.front(); }
    bool is_mlx4() const { return plain_.card.is_mlx4(); }
    const std::deque<Cell>& cells() const { return cells_; }

    Cell& vary(const std::string& variation) {
        cells_.push_back(plain_);
        cells_.back().variation = variation;
        return cells_.back();
    }

private:
    Cell plain_;
    std::deque<Cell> cells_;
};

void vary_frames(Family& family) {
    family.vary("imix").workload.frame_sizes = {64,   576, 64,  64, 576, 64,
                                                1500, 64,  576, 64, 64,  576};
    family.vary("1500-bytes").workload.frame_sizes = {1500};
}

void vary_bursts(Family& family) {
    for (const unsigned burst : {0, 1, 8, 64}) {
        Cell& cell = family.vary(burst == 0 ? "empty-poll" : "burst-" + std::to_string(burst));
        cell.workload.burst = burst;
        cell.gates_ci = burst == 1;
        if (burst < 32) {
            try_scalar_peers(cell);
        }
    }
}

void vary_queues(Family& family) {
    std::string one_queue_cell;
    for (const unsigned queues : {1, 4, 16, 64}) {
        Cell& cell = family.vary("queues-" + std::to_string(queues));
        cell.workload.queues = queues;
        cell.workload.descriptors = 256;
        cell.workload.rss = true;
        cell.limits.one_queue_cell = one_queue_cell;
        if (!family.is_mlx4()) {
            give_both_drivers(cell, "txqs_min_inline=128");  // Else inlining starts at 8 queues.
        }
        if (queues == 1) {
            one_queue_cell = cell.name();
        }
    }
}

void vary_features(Family& family) {
    Cell& scatter = family.vary("scatter");
    scatter.workload.frame_sizes = {9000};
    scatter.workload.scatter = true;
    scatter.workload.fast_free = false;  // net/mlx5 ignores it on chains.
    try_scalar_peers(scatter);

    family.vary("checksum").workload.tx_checksum = true;

    Cell& tso = family.vary("tso");
    tso.workload.frame_sizes = {1500};
    tso.workload.tx_checksum = true;
    tso.workload.tso_size = 536;
    try_scalar_peers(tso);

    Cell& rss = family.vary("rss");
    rss.workload.queues = 4;
    rss.workload.rss = true;
    rss.workload.rss_hash = true;
    rss.limits.no_shared_lines = true;
}

Cell& vary_portable(Family& family) {
    Cell& cell = family.vary("portable");
    cell.mlxq.portable = true;
    cell.mlxq.burst_mode += " portable";
    return cell;
}

void vary_direct(Family& family) {
    vary_frames(family);
    vary_bursts(family);
    vary_queues(family);
    vary_features(family);
}

Family direct_cx3() {
    Family family("cx3", "direct");
    hold_to_avx2_target(family.base(), 0.40);
    family.base().limits.instructions = 0.40;
    vary_portable(family);
    for (const unsigned size : {32, 64}) {
        family.vary("cqe-" + std::to_string(size)).card.cqe_size = size;
    }
    vary_direct(family);
    return family;
}

Family direct_cx5() {
    Family family("cx5", "direct");
    hold_to_avx2_target(family.base(), 0.45);
    for (const unsigned length : {8, 24, 32}) {
        Cell& cell = family.vary("groups-" + std::to_string(length));
        cell.card.compress = length;
        hold_to_avx2_target(cell, length == 32 ? 0.50 : 0.45);
    }
    Cell& portable = vary_portable(family);
    portable.limits.instructions = portable_limit;
    portable.gates_ci = true;

    Cell& slow_free = family.vary("no-fast-free");
    slow_free.workload.fast_free = false;
    slow_free.gates_ci = true;
    give_both_drivers(family.vary("inline"), "txqs_min_inline=0,txq_inline_mpw=128");
    vary_direct(family);
    return family;
}

// Shows what each technique of the path buys.
Family verbs(const std::string& card) {
    Family family(card, "verbs");
    family.base().gates_ci = true;
    if (family.is_mlx4()) {
        family.base().limits.instructions = 1.30;
    } else {
        family.base().limits.outside_rdma_core = 60;
    }
    family.vary("poll-batch-1").mlxq.device += ",poll_batch=1";
    family.vary("tx-signal-1").mlxq.device += ",tx_signal=1";
    Cell& empty = family.vary("empty-poll");
    empty.workload.burst = 0;
    try_scalar_peers(empty);
    vary_queues(family);
    return family;
}

}  // namespace

std::vector<Cell> whole_matrix() {
    std::vector<Cell> cells;
    for (const Family& family :
         {direct_cx3(), verbs("cx3"), Family("cx4", "direct"), Family("cx4", "verbs"), direct_cx5(),
          verbs("cx5"), Family("cx6", "direct"), Family("cx6", "verbs")}) {
        cells.insert(cells.end(), family.cells().begin(), family.cells().end());
    }
    return cells;
}

bool matches(const Cell& cell, const std::string& filter) {
    const std::string name = cell.name();
    return fnmatch(("*/" + filter + "/*").c_str(), ("/" + name + "/").c_str(), 0) == 0;
}

}  // namespace mlxq::bench
