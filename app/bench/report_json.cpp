#include <nlohmann/json.hpp>

#include <cstdio>
#include <fstream>

#include "report.h"

namespace mlxq::bench {
namespace {

using Json = nlohmann::ordered_json;

std::string cpu_name() {
    std::ifstream cpuinfo("/proc/cpuinfo");
    for (std::string line; std::getline(cpuinfo, line);) {
        if (line.starts_with("model name")) {
            return line.substr(line.find(": ") + 2);
        }
    }
    return "an unnamed CPU";
}

Json describe(const Cost& cost) {
    if (cost.loop != 0) {
        return {{"rx", nullptr}, {"tx", nullptr}, {"total", cost.loop}};
    }
    return {{"rx", cost.rx}, {"tx", cost.tx}, {"total", cost.total()}};
}

Json describe(const Side& side) {
    if (side.failed()) {
        return nullptr;
    }
    const Answer& counted = side.counted;
    return {{"driver", side.driver.name},
            {"device", side.driver.device},
            {"rx_burst_mode", counted.rx_mode},
            {"tx_burst_mode", counted.tx_mode},
            {"packets", counted.packets},
            {"instructions", describe(side.instructions.bursts)},
            {"instructions_in_rdma_core", side.instructions.rdma_core},
            {"instructions_outside_rdma_core", side.instructions.outside_rdma_core()},
            {"doorbells", counted.bus.doorbells},
            {"descriptor_bytes", counted.bus.descriptor_bytes},
            {"completion_bytes", counted.bus.completion_bytes},
            {"memory_bytes", counted.memory_bytes}};
}

Json describe(const std::optional<Cycles>& cycles) {
    if (!cycles) {
        return nullptr;
    }
    return {{"mlxq", describe(cycles->mlxq)},
            {"stock", describe(cycles->stock)},
            {"ratio", cycles->ratio},
            {"noise", cycles->noise}};
}

Json describe(const Result& result) {
    return {{"name", result.cell.name()},
            {"card", result.cell.card.name},
            {"path", result.cell.path},
            {"variation", result.cell.variation},
            {"mlxq", describe(result.mlxq)},
            {"stock", describe(result.stock)},
            {"instruction_ratio", result.counted() ? Json(result.ratio()) : Json()},
            {"warm_cycles", describe(result.warm)},
            {"cold_cycles", describe(result.cold)},
            {"timed_on_hugepages", result.warm ? Json(result.warm->hugepages) : Json()},
            {"errors", result.errors}};
}

Json describe(const Spread& spread) {
    return {{"median", spread.median}, {"least", spread.least}, {"most", spread.most}};
}

Json describe(const MpiResult& mpi) {
    Json report{{"note", mpi_caveat},
                {"rounds", mpi.rounds},
                {"transports", Json::object()},
                {"targets", Json::array()},
                {"error", mpi.error.empty() ? Json() : Json(mpi.error)}};
    for (const MpiTransport& transport : mpi.transports) {
        report["transports"][transport.name] = {
            {"description", transport.description},
            {"latency_us", describe(transport.latency)},
            {"gigabytes_per_second", describe(transport.bandwidth)},
            {"frames_lost", transport.lost}};
    }
    for (const MpiTarget& target : mpi.targets) {
        report["targets"].push_back({{"quantity", target.quantity},
                                     {"ratio", describe(target.ratio)},
                                     {target.is_ceiling ? "at_most" : "at_least", target.limit},
                                     {"met", target.met()}});
    }
    return report;
}

}  // namespace

void print_list_json(const std::vector<Cell>& cells) {
    Json list = Json::array();
    for (const Cell& cell : cells) {
        list.push_back({{"name", cell.name()},
                        {"rx_offloads", rx_offloads_of(cell.workload)},
                        {"tx_offloads", tx_offloads_of(cell.workload)}});
    }
    std::puts(Json{{"cells", list}}.dump(2).c_str());
}

void print_json(const std::vector<Result>& results, const std::vector<Verdict>& verdicts,
                const std::optional<MpiResult>& mpi) {
    Json report{{"cpu", cpu_name()},
                {"dpdk", "DPDK " MLXQ_DPDK_VERSION},
                {"cells", Json::array()},
                {"limits", Json::array()},
                {"mpi", mpi ? describe(*mpi) : Json()}};
    for (const Result& result : results) {
        report["cells"].push_back(describe(result));
    }
    for (const Verdict& verdict : verdicts) {
        report["limits"].push_back({{"cell", verdict.cell},
                                    {"quantity", verdict.quantity},
                                    {"value", verdict.value},
                                    {"limit", verdict.limit},
                                    {"met", verdict.met()}});
    }
    std::puts(report.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

}  // namespace mlxq::bench
