#include <fmt/core.h>
#include <CLI/App.hpp>

#include <algorithm>
#include <memory>

#include "commands.h"
#include "gate.h"
#include "measure.h"
#include "report.h"
#include "targets.h"

namespace mlxq {
namespace {

using bench::Cell;

struct Options {
    std::vector<std::string> filters;
    std::string devargs;
    std::string keep;
    bool all = false;
    bool check = false;
    bool list = false;
    bool json = false;
    bool no_cycles = false;
};

bool is_selected(const Cell& cell, const Options& options) {
    if (!options.filters.empty()) {
        return std::ranges::any_of(options.filters,
                                   [&](const auto& filter) { return matches(cell, filter); });
    }
    if (options.all) {
        return true;
    }
    return options.check ? is_in_gate(cell) : options.list || cell.is_base();
}

int measure_and_report(const std::vector<Cell>& cells, const Options& options) {
    const auto results = bench::measure(
        cells, {.cycles = !options.no_cycles && !options.check, .keep = options.keep});
    const auto verdicts = bench::judge(results);
    (options.json ? bench::print_json : bench::print_tables)(results, verdicts);

    const bool measured =
        std::ranges::all_of(results, [](const auto& result) { return result.errors.empty(); });
    const bool within_limits = std::ranges::all_of(verdicts, &bench::Verdict::met);
    return measured && (within_limits || !options.check) ? 0 : exit_failure;
}

int run(const Options& options) {
    std::vector<Cell> cells = bench::whole_matrix();
    for (const std::string& filter : options.filters) {
        if (std::ranges::none_of(cells, [&](const Cell& cell) { return matches(cell, filter); })) {
            throw UsageError("no cell matches '" + filter + "'; mlxq bench --list names them");
        }
    }
    std::erase_if(cells, [&](const Cell& cell) { return !is_selected(cell, options); });
    for (Cell& cell : cells) {
        if (options.check) {
            hold_to_recorded_limit(cell);
        }
        if (options.list) {
            fmt::print("{}\n", cell.name());
        } else if (!options.devargs.empty()) {
            cell.mlxq.device += "," + options.devargs;
        }
    }
    return options.list ? 0 : measure_and_report(cells, options);
}

}  // namespace

Action bench_command(CLI::App& command) {
    const auto options = std::make_shared<Options>();
    command.description("Measure the cost per packet beside DPDK's own drivers");
    auto* filters = command.add_option(
        "filter", options->filters,
        "Cells to measure, by whole parts of CARD/PATH/VARIATION; * is a wildcard");
    command.add_flag("--all", options->all, "Measure the whole matrix")->excludes(filters);
    command.add_flag("--check", options->check,
                     "Fail when a limit is passed. Skips cycles; by default takes a quick subset");
    auto* json = command.add_flag("--json", options->json, "Print JSON instead of tables");
    command.add_flag("--list", options->list, "Name the cells and measure nothing")->excludes(json);
    command.add_flag("--no-cycles", options->no_cycles, "Count instructions only");
    command.add_option("--devargs", options->devargs, "More devargs for mlxq")
        ->type_name("KEY=VALUE,...");
    command.add_option("--keep", options->keep, "Leave callgrind's files in this directory")
        ->type_name("DIR");
    command.footer(
        "With no filter, measures each path on each card. Needs valgrind, and no card or root.\n"
        "Exits with 1 if a cell could not be measured or, with --check, passed a limit.\n\n"
        "Examples:\n"
        "  mlxq bench\n"
        "  mlxq bench 'cx5/direct/groups-*' cx3/verbs --json\n"
        "  mlxq bench cx5/direct/base --no-cycles --keep profiles");
    return [options] { return run(*options); };
}

}  // namespace mlxq
