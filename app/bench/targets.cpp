#include "targets.h"

#include <algorithm>

namespace mlxq::bench {
namespace {

// How far a cost may rise from one queue to many, and still be called level.
constexpr double level = 1.05;

class Judge {
public:
    Judge(const Result& result, std::vector<Verdict>& verdicts)
        : result_(result), limits_(result.cell.limits), verdicts_(verdicts) {}

    void instructions() {
        hold("instructions / stock", result_.ratio(), limits_.instructions);
        hold("instructions outside rdma-core", result_.mlxq.instructions.outside_rdma_core(),
             limits_.outside_rdma_core);
    }

    // `verbs` wins nothing by the descriptors that rdma-core builds for it.
    void bus() {
        if (result_.cell.is_direct()) {
            const BusLoad& mlxq = result_.mlxq.counted.bus;
            const BusLoad& stock = result_.stock.counted.bus;
            hold("doorbells per packet", mlxq.doorbells, stock.doorbells);
            hold("descriptor bytes per packet", mlxq.descriptor_bytes, stock.descriptor_bytes);
        }
    }

    void cycles(const std::string& caches, const std::optional<Cycles>& cycles,
                std::optional<double> limit) {
        if (cycles && result_.cell.is_direct()) {
            hold(caches + " cycles / stock", cycles->ratio, limit.value_or(1 + cycles->noise));
        }
    }

    void scaling(const Result& one_queue) {
        const Side& many = result_.mlxq;
        const Side& one = one_queue.mlxq;
        hold("instructions / one queue's",
             many.instructions.bursts.total() / one.instructions.bursts.total(), level);
        hold("memory per queue / one queue's",
             static_cast<double>(many.counted.memory_bytes) / result_.cell.workload.queues /
                 static_cast<double>(one.counted.memory_bytes),
             level);
    }

    void sharing() {
        if (result_.shared_lines) {
            hold("cache lines that two queues write", *result_.shared_lines, 0);
        }
    }

private:
    void hold(const std::string& quantity, double value, std::optional<double> limit) {
        if (limit) {
            verdicts_.push_back({result_.cell.name(), quantity, value, *limit});
        }
    }

    const Result& result_;
    const Limits& limits_;
    std::vector<Verdict>& verdicts_;
};

}  // namespace

std::vector<Verdict> judge(const std::vector<Result>& results) {
    std::vector<Verdict> verdicts;
    for (const Result& result : results) {
        if (!result.counted()) {
            continue;
        }
        const Limits& limits = result.cell.limits;
        Judge cell(result, verdicts);
        cell.instructions();
        cell.bus();
        cell.cycles("warm", result.warm, limits.warm_cycles);
        cell.cycles("cold", result.cold, limits.cold_cycles);
        cell.sharing();
        const auto one_queue = std::ranges::find(
            results, limits.one_queue_cell, [](const Result& other) { return other.cell.name(); });
        if (one_queue != results.end() && one_queue->counted()) {
            cell.scaling(*one_queue);
        }
    }
    return verdicts;
}

}  // namespace mlxq::bench
