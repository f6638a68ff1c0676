#include <fmt/core.h>

#include <algorithm>

#include "report.h"

namespace mlxq::bench {
namespace {

using Row = std::vector<std::string>;

// The first column is aligned left and the others right. A table with only its head is left out.
void print_table(const std::vector<Row>& rows) {
    if (rows.size() < 2) {
        return;
    }
    std::vector<size_t> widths(rows.front().size());
    for (const Row& row : rows) {
        for (size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size());
        }
    }
    for (const Row& row : rows) {
        std::string line = fmt::format("{:<{}}", row.front(), widths.front());
        for (size_t column = 1; column < row.size(); ++column) {
            line += fmt::format("  {:>{}}", row[column], widths[column]);
        }
        fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
    }
    fmt::print("\n");
}

std::string rx_plus_tx(const Cost& cost) {
    return cost.loop != 0 ? fmt::format("{:.1f}", cost.loop)
                          : fmt::format("{:.1f} + {:5.1f}", cost.rx, cost.tx);
}

std::string instructions_of(const Side& side) {
    return side.failed() ? "failed" : rx_plus_tx(side.instructions.bursts);
}

void print_instructions(const std::vector<Result>& results) {
    std::vector<Row> rows{{"Instructions per packet", "mlxq Rx + Tx", "stock Rx + Tx", "ratio",
                           "limit", "outside rdma-core"}};
    for (const Result& result : results) {
        const auto& limit = result.cell.limits.instructions;
        const bool is_verbs = !result.cell.is_direct() && !result.mlxq.failed();
        rows.push_back(
            {result.cell.name(), instructions_of(result.mlxq), instructions_of(result.stock),
             result.counted() ? fmt::format("{:.2f}", result.ratio()) : "",
             limit ? fmt::format("{:.2f}", *limit) : "",
             is_verbs ? fmt::format("{:.1f}", result.mlxq.instructions.outside_rdma_core()) : ""});
    }
    print_table(rows);
}

void print_cycles(const std::vector<Result>& results, const std::string& caches,
                  std::optional<Cycles> Result::*member) {
    std::vector<Row> rows{{"Cycles per packet, " + caches, "mlxq Rx + Tx", "stock Rx + Tx", "ratio",
                           "noise", "pages"}};
    for (const Result& result : results) {
        if (const auto& cycles = result.*member) {
            rows.push_back({result.cell.name(), rx_plus_tx(cycles->mlxq), rx_plus_tx(cycles->stock),
                            fmt::format("{:.2f}", cycles->ratio),
                            fmt::format("{:.2f}", cycles->noise),
                            cycles->hugepages ? "huge" : "small"});
        }
    }
    print_table(rows);
}

void print_bus(const std::vector<Result>& results) {
    std::vector<Row> rows{
        {"Per packet, mlxq / stock", "doorbells", "descriptor bytes", "completion bytes"}};
    for (const Result& result : results) {
        if (result.counted()) {
            const BusLoad& mlxq = result.mlxq.counted.bus;
            const BusLoad& stock = result.stock.counted.bus;
            rows.push_back(
                {result.cell.name(),
                 fmt::format("{:.3f} / {:.3f}", mlxq.doorbells, stock.doorbells),
                 fmt::format("{:.1f} / {:5.1f}", mlxq.descriptor_bytes, stock.descriptor_bytes),
                 fmt::format("{:.1f} / {:5.1f}", mlxq.completion_bytes, stock.completion_bytes)});
        }
    }
    print_table(rows);
}

std::string with_range(const Spread& spread) {
    return fmt::format("{:.2f} ({:.2f} to {:.2f})", spread.median, spread.least, spread.most);
}

}  // namespace

void print_mpi_tables(const MpiResult& mpi) {
    if (!mpi.error.empty()) {
        fmt::print("FAILED mpi: {}\n", mpi.error);
        return;
    }
    std::vector<Row> rows{{"MPI ping-pong", "8 B one way, us", "1 MiB, GB/s"}};
    for (const MpiTransport& each : mpi.transports) {
        rows.push_back({each.description, with_range(each.latency), with_range(each.bandwidth)});
    }
    print_table(rows);
    rows = {{"mlxq's", "ratio", "target", ""}};
    for (const MpiTarget& target : mpi.targets) {
        rows.push_back(
            {target.quantity, with_range(target.ratio),
             fmt::format("at {} {:.2f}", target.is_ceiling ? "most" : "least", target.limit),
             target.met() ? "met" : "MISSED"});
    }
    print_table(rows);
    fmt::print("The median and range of {} interleaved round{}. {}\n", mpi.rounds,
               mpi.rounds == 1 ? "" : "s", mpi_caveat);
}

void print_tables(const std::vector<Result>& results, const std::vector<Verdict>& verdicts) {
    print_instructions(results);
    print_cycles(results, "warm", &Result::warm);
    print_cycles(results, "cold", &Result::cold);
    print_bus(results);
    for (const Result& result : results) {
        for (const std::string& error : result.errors) {
            fmt::print("FAILED {}: {}\n", result.cell.name(), error);
        }
    }
    for (const Verdict& verdict : verdicts) {
        if (!verdict.met()) {
            fmt::print("MISSED {}: {} is {:.4g}, over its limit of {:.4g}\n", verdict.cell,
                       verdict.quantity, verdict.value, verdict.limit);
        }
    }
    fmt::print(
        "{} of {} limits met. These are host costs on a software card, without PCIe or DMA.\n",
        std::ranges::count_if(verdicts, &Verdict::met), verdicts.size());
}

}  // namespace mlxq::bench
