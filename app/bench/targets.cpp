#include "targets.h"

#include <algorithm>

namespace mlxq::bench {
namespace {

// How far a cost may rise from one queue to many, and still be called level.
constexpr double level = 1.05;

double memory_per_descriptor(const Result& result) {
    const Workload& workload = result.cell.workload;
    return static_cast<double>(result.mlxq.counted.memory_bytes) /
           (workload.queues * workload.descriptors);
}

class Judge {
public:
    Judge(const Result& result, std::vector<Verdict>& verdicts)
        : result_(result), limits_(result.cell.limits), verdicts_(verdicts) {}

    void instructions() {
        hold("instructions / stock", result_.ratio(), limits_.instructions);
        hold("Tx instructions / stock",
             result_.mlxq.instructions.bursts.tx / result_.stock.instructions.bursts.tx,
             limits_.tx_instructions);
        hold("instructions outside rdma-core", result_.mlxq.instructions.outside_rdma_core(),
             limits_.outside_rdma_core);
    }

    // On `verbs`, rdma-core writes the WQEs and has no multi-packet send, and every burst is
    // signalled, so no bytes are judged.
    void bus() {
        const BusLoad& mlxq = result_.mlxq.counted.bus;
        const BusLoad& stock = result_.stock.counted.bus;
        hold("doorbells per packet", mlxq.doorbells, stock.doorbells);
        if (result_.cell.is_direct()) {
            hold("descriptor bytes per packet", mlxq.descriptor_bytes, stock.descriptor_bytes);
            hold("completion bytes per packet", mlxq.completion_bytes, stock.completion_bytes);
        }
    }

    void cycles(const std::string& caches, const std::optional<Cycles>& cycles,
                std::optional<double> limit) {
        if (cycles && result_.cell.is_direct()) {
            hold(caches + " cycles / stock", cycles->ratio, limit.value_or(1 + cycles->noise));
        }
    }

    void scaling(const Result& smallest) {
        hold("instructions / one small queue's",
             result_.mlxq.instructions.bursts.total() / smallest.mlxq.instructions.bursts.total(),
             level);
        hold("memory per descriptor / one small queue's",
             memory_per_descriptor(result_) / memory_per_descriptor(smallest), level);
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
        const auto smallest = std::ranges::find(
            results, limits.level_with, [](const Result& other) { return other.cell.name(); });
        if (smallest != results.end() && smallest->counted()) {
            cell.scaling(*smallest);
        }
    }
    return verdicts;
}

}  // namespace mlxq::bench
