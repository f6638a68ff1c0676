#include "matrix.h"

#include <fnmatch.h>

#include <algorithm>
#include <deque>

namespace mlxq::bench {
namespace {

// Limits are those of "Targets" in doc/performance.md.
constexpr double direct_limit = 0.70;
constexpr double avx2_warm_limit = 0.6;
constexpr double avx2_cold_limit = 0.9;

Driver stock_driver(const Card& card) {
    if (card.is_mlx4()) {
        return {.name = "net_mlx4", .device = "0000:3b:00.0,port=0", .burst_mode = ""};
    }
    // net/mlx5's bursts are the same with either flow engine.
    return {.name = "mlx5_pci", .device = "0000:3b:00.0,dv_flow_en=0", .burst_mode = ""};
}

// net/mlx5's vector Rx and multi-packet send win on full bursts of plain frames. Elsewhere it also
// gets to try without them. net/mlx4 has no setting that changes a burst.
void add_scalar_peers(Cell& cell) {
    const Workload& workload = cell.workload;
    const bool plain =
        workload.burst >= 32 && !workload.scatter && !workload.tx_checksum && !workload.vlan_insert;
    if (plain || cell.card.is_mlx4()) {
        return;
    }
    for (const char* devargs : {",rx_vec_en=0", ",txq_mpw_en=0", ",rx_vec_en=0,txq_mpw_en=0"}) {
        Driver peer = cell.peers.front();
        peer.device += devargs;
        cell.peers.push_back(peer);
    }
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
        cell.limits.instructions = direct_limit;
    }
    return cell;
}

void give_both_drivers(Cell& cell, const std::string& devargs) {
    cell.mlxq.device += "," + devargs;
    for (Driver& peer : cell.peers) {
        peer.device += "," + devargs;
    }
}

void hold_to_avx2_target(Cell& cell, double instructions) {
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

    // Tightens the limit on these cells' instructions, where the CPU has AVX2.
    void hold(double limit, std::initializer_list<std::string_view> variations) {
        for (Cell& cell : cells_) {
            if (cpu_has_avx2() && std::ranges::count(variations, cell.variation) != 0) {
                cell.limits.instructions = limit;
            }
        }
    }

    Cell& vary(const std::string& variation) {
        cells_.push_back(plain_);
        cells_.back().variation = variation;
        return cells_.back();
    }

private:
    Cell plain_;
    std::deque<Cell> cells_;
};

void vary_tso(Family& family, const std::string& prefix, const std::string& tunnel) {
    Workload& tso = family.vary(prefix + "tso").workload;
    tso.frame_sizes = {1500};
    tso.tso_size = 536;
    tso.tx_checksum = true;
    tso.tunnel = tunnel;
}

void vary_tx_offloads(Family& family, const std::string& prefix, const std::string& tunnel) {
    Workload& checksum = family.vary(prefix + "checksum").workload;
    checksum.frame_sizes = {tunnel.empty() ? 64U : 114U};
    checksum.tx_checksum = true;
    checksum.tunnel = tunnel;
    vary_tso(family, prefix, tunnel);
}

void vary_frames(Family& family) {
    family.vary("imix").workload.frame_sizes = {64,   576, 64,  64, 576, 64,
                                                1500, 64,  576, 64, 64,  576};
    family.vary("1500-bytes").workload.frame_sizes = {1500};
}

void vary_bursts(Family& family) {
    for (const unsigned burst : {0, 1, 8, 64}) {
        Cell& cell = family.vary(burst == 0 ? "empty-poll" : "burst-" + std::to_string(burst));
        cell.workload.burst = burst;
    }
}

Cell& vary_rings(Family& family, const std::string& name, unsigned queues, unsigned descriptors) {
    Cell& cell = family.vary(name);
    cell.workload.queues = queues;
    cell.workload.descriptors = descriptors;
    cell.workload.rss = true;
    if (!family.is_mlx4()) {
        give_both_drivers(cell, "txqs_min_inline=128");  // Else inlining starts at 8 queues.
    }
    return cell;
}

void vary_queues(Family& family) {
    const std::string smallest = vary_rings(family, "queues-1", 1, 256).name();
    for (const unsigned queues : {4, 16, 64}) {
        Cell& cell = vary_rings(family, "queues-" + std::to_string(queues), queues, 256);
        cell.limits.level_with = smallest;
        cell.limits.no_shared_lines = queues == 4;
    }
    vary_rings(family, "descriptors-4096", 1, 4096).limits.level_with = smallest;
}

void vary_features(Family& family) {
    Cell& scatter = family.vary("scatter");
    scatter.workload.frame_sizes = {9000};
    scatter.workload.scatter = true;
    scatter.workload.fast_free = false;  // net/mlx5 ignores it on chains.

    vary_tx_offloads(family, "", "");
    vary_tx_offloads(family, "tunnel-", "VXLAN");
    family.vary("keep-crc").workload.keep_crc = true;
    family.vary("vlan-filter").workload.vlan_filter = true;

    Cell& rss = family.vary("rss");
    rss.workload.queues = 4;
    rss.workload.rss = true;
    rss.workload.rss_hash = true;
    rss.workload.rx_checksum = !family.is_mlx4();  // With it, net/mlx4 loses the hash's flag.
}

// net/mlx4 has none of these, so only mlx5 has a peer for them.
void vary_mlx5_features(Family& family) {
    family.vary("vlan-insert").workload.vlan_insert = true;
    family.vary("vlan-strip").workload.vlan_strip = true;
    family.vary("timestamp").workload.timestamp = true;
    family.vary("mark").workload.mark = true;
}

void vary_loops(Family& family) {
    const auto vary = [&](const char* name, Loop loop, unsigned bursts_waiting) -> Limits& {
        Cell& cell = family.vary(name);
        cell.workload.descriptors = 512;
        cell.workload.loop = loop;
        cell.workload.bursts_waiting = bursts_waiting;
        return cell.limits;
    };
    vary("io", Loop::io, 1).warm_cycles = 0.50;
    vary("io-256", Loop::io, 8);
    Limits& macswap = vary("macswap", Loop::macswap, 1);
    macswap.warm_cycles = 0.60;
    macswap.cold_cycles = 0.80;
    vary("macswap-256", Loop::macswap, 8).cold_cycles = 0.70;

    // These rings' mbufs outgrow the L2 cache. Only a whole loop is charged for stores that miss.
    Workload& spread = family.vary("io-rss").workload;
    spread.loop = Loop::io;
    spread.queues = 4;
    spread.rss = spread.rss_hash = true;
}

// In these cells, each packet has a different lkey from the one before, or lies far from it.
void vary_memory(Family& family) {
    Cell& pools = family.vary("pools-1000");
    Cell& heap = family.vary("heap-256m");
    pools.workload.tx_pools = 1000;
    heap.workload.tx_heap_megabytes = 256;
    for (Cell* cell : {&pools, &heap}) {
        cell->workload.fast_free = false;
        cell->limits.tx_instructions = 2;
    }
}

// net/mlx5 has no fast free with strides, and tries both its vector and its scalar burst.
void vary_strides(Family& family) {
    for (const unsigned size : {64, 1500}) {
        Cell& cell = family.vary("strides-" + std::to_string(size));
        cell.workload.frame_sizes = {size};
        cell.workload.fast_free = false;
        give_both_drivers(cell, "mprq_en=1,rxqs_min_mprq=1");
        cell.peers.push_back(cell.peers.front());
        cell.peers.back().device += ",rx_vec_en=0";
    }
}

void vary_portable(Family& family) {
    Cell& cell = family.vary("portable");
    cell.mlxq.portable = true;
    cell.mlxq.burst_mode += " portable";
}

void vary_direct(Family& family) {
    vary_frames(family);
    vary_bursts(family);
    vary_queues(family);
    vary_features(family);
}

Family direct_cx3() {
    Family family("cx3", "direct");
    hold_to_avx2_target(family.base(), 0.28);
    vary_portable(family);
    family.vary("cqe-32").card.cqe_size = 32;
    vary_direct(family);
    family.hold(0.55, {"tso"});
    family.hold(0.65, {"scatter", "tunnel-checksum", "tunnel-tso"});
    return family;
}

Family direct_cx4() {
    Family family("cx4", "direct");
    family.hold(0.50, {"base"});
    return family;
}

Family direct_cx5() {
    Family family("cx5", "direct");
    hold_to_avx2_target(family.base(), 0.39);
#ifdef __aarch64__
    family.base().mlxq.burst_mode += " neon";
    family.base().limits.instructions = 0.55;
#endif
    for (const unsigned length : {8, 24, 32}) {
        Cell& cell = family.vary("groups-" + std::to_string(length));
        cell.card.compress = length;
        hold_to_avx2_target(cell, length == 32 ? 0.50 : 0.45);
    }
    vary_portable(family);
    family.vary("no-fast-free").workload.fast_free = false;
    vary_memory(family);
    give_both_drivers(family.vary("inline"), "txqs_min_inline=0,txq_inline_mpw=128");
    vary_direct(family);
    vary_tx_offloads(family, "parser-", "UDP");
    vary_tso(family, "gre-", "GRE");
    vary_tso(family, "geneve-", "GENEVE");
    vary_tso(family, "ip-", "IP");
    vary_tso(family, "ipip-", "IPIP");
    vary_mlx5_features(family);
    vary_loops(family);
    vary_strides(family);
    family.hold(0.65, {"strides-64", "strides-1500"});
    family.hold(0.50, {"vlan-strip", "vlan-filter", "timestamp", "mark", "inline"});
    family.hold(0.60, {"burst-1"});
    family.hold(0.65, {"vlan-insert", "tso", "scatter", "tunnel-checksum", "tunnel-tso"});
    family.hold(0.65,
                {"parser-checksum", "parser-tso", "gre-tso", "geneve-tso", "ip-tso", "ipip-tso"});
    return family;
}

// Shows what each technique of the path buys.
Family verbs(const std::string& card) {
    Family family(card, "verbs");
    if (family.is_mlx4()) {
        family.base().limits.instructions = 1.30;
    } else {
        family.base().limits.outside_rdma_core = 60;
    }
    family.vary("poll-batch-1").mlxq.device += ",poll_batch=1";
    family.vary("tx-signal-1").mlxq.device += ",tx_signal=1";
    family.vary("empty-poll").workload.burst = 0;
    vary_queues(family);
    return family;
}

}  // namespace

bool cpu_has_avx2() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

std::vector<Cell> whole_matrix() {
    std::vector<Cell> cells;
    for (const Family& family :
         {direct_cx3(), verbs("cx3"), direct_cx4(), Family("cx4", "verbs"), direct_cx5(),
          verbs("cx5"), Family("cx6", "direct"), Family("cx6", "verbs")}) {
        cells.insert(cells.end(), family.cells().begin(), family.cells().end());
    }
    std::ranges::for_each(cells, add_scalar_peers);
    return cells;
}

bool matches(const Cell& cell, const std::string& filter) {
    const std::string name = cell.name();
    return fnmatch(("*/" + filter + "/*").c_str(), ("/" + name + "/").c_str(), 0) == 0;
}

}  // namespace mlxq::bench
