#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Validators.hpp>

#include <algorithm>
#include <memory>

#include "commands.h"
#include "gate.h"
#include "measure.h"
#include "program/command.h"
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
    unsigned mpi_rounds = 5;
    bool names_mpi = false;  // Whether "mpi" was given. It is removed from `filters`.
};

bool is_selected(const Cell& cell, const Options& options) {
    if (!options.filters.empty() || options.names_mpi) {
        return std::ranges::any_of(options.filters,
                                   [&](const auto& filter) { return matches(cell, filter); });
    }
    if (options.all) {
        return true;
    }
    return options.check ? is_in_gate(cell) : options.list || cell.is_base();
}

// MPI is measured if it is named. Otherwise it is measured in a run that counts cycles and has no
// filter, if Open MPI is installed.
bool measures_mpi(const Options& options) {
    if (options.names_mpi || !options.filters.empty() || options.check || options.no_cycles) {
        return options.names_mpi;
    }
    const std::string obstacle = bench::why_mpi_cannot_run();
    if (!obstacle.empty()) {
        fmt::print(stderr, "mlxq: leaving MPI out: {}\n", obstacle);
    }
    return obstacle.empty();
}

void print(const std::vector<bench::Result>& results, const std::vector<bench::Verdict>& verdicts,
           const std::optional<bench::MpiResult>& mpi) {
    if (!results.empty()) {
        bench::print_tables(results, verdicts);
    }
    if (mpi) {
        fmt::print("{}", results.empty() ? "" : "\n");
        bench::print_mpi_tables(*mpi);
    }
}

int measure_and_report(const std::vector<Cell>& cells, const Options& options) {
    std::vector<bench::Result> results;
    if (!cells.empty()) {
        results = bench::measure(
            cells, {.cycles = !options.no_cycles && !options.check, .keep = options.keep});
    }
    const auto verdicts = bench::judge(results);
    std::optional<bench::MpiResult> mpi;
    if (measures_mpi(options)) {
        mpi = bench::measure_mpi(options.mpi_rounds);
    }
    (options.json ? bench::print_json : print)(results, verdicts, mpi);

    const bool measured =
        (!mpi || mpi->error.empty()) &&
        std::ranges::all_of(results, [](const auto& result) { return result.errors.empty(); });
    const bool within_limits = std::ranges::all_of(verdicts, &bench::Verdict::met);
    return measured && (within_limits || !options.check) ? 0 : exit_failure;
}

int run(Options options) {
    options.names_mpi = std::erase(options.filters, "mpi") != 0;
    if (options.names_mpi && (options.check || options.no_cycles || options.list)) {
        throw UsageError(
            "mpi is timed and has no cells; leave out --check, --no-cycles and --list");
    }
    std::vector<Cell> cells = bench::whole_matrix();
    for (const std::string& filter : options.filters) {
        if (std::ranges::none_of(cells, [&](const Cell& cell) { return matches(cell, filter); })) {
            throw UsageError("no cell matches '" + filter + "'; mlxq bench --list names them");
        }
    }
    std::erase_if(cells, [&](const Cell& cell) { return !is_selected(cell, options); });
    if (bench::is_emulated() && !options.list &&
        (!(options.no_cycles || options.check) || !std::ranges::all_of(cells, &Cell::is_direct))) {
        throw UsageError(
            "under emulation only the instructions of direct cells can be counted; name such "
            "cells, and add --no-cycles");
    }
    for (Cell& cell : cells) {
        if (options.check) {
            hold_to_recorded_limit(cell);
        }
        if (!options.devargs.empty()) {
            cell.mlxq.device += "," + options.devargs;
        }
    }
    if (!options.list) {
        return measure_and_report(cells, options);
    }
    if (options.json) {
        bench::print_list_json(cells);
    } else {
        std::ranges::for_each(cells, [](const Cell& cell) { fmt::print("{}\n", cell.name()); });
    }
    return 0;
}

}  // namespace

Action bench_command(CLI::App& command) {
    const auto options = std::make_shared<Options>();
    command.description(
        "Measure the cost per packet beside DPDK's own drivers, and MPI beside TCP");
    auto* filters = command.add_option(
        "filter", options->filters,
        "Cells to measure, by whole parts of CARD/PATH/VARIATION; * is a wildcard. Or mpi");
    command.add_flag("--all", options->all, "Measure the whole matrix")->excludes(filters);
    command.add_flag("--check", options->check,
                     "Fail when a limit is passed. Skips cycles; by default takes a quick subset");
    command.add_flag("--json", options->json, "Print JSON instead of tables");
    command.add_flag("--list", options->list,
                     "Name the cells, with --json their offloads too, and measure nothing");
    command.add_flag("--no-cycles", options->no_cycles, "Count instructions only");
    command.add_option("--devargs", options->devargs, "More devargs for mlxq")
        ->type_name("KEY=VALUE,...");
    command.add_option("--keep", options->keep, "Leave callgrind's files in this directory")
        ->type_name("DIR");
    command.add_option("--mpi-rounds", options->mpi_rounds, "Rounds of MPI ping-pong (default 5)")
        ->type_name("N")
        ->check(CLI::Range(1U, 1000U));
    command.footer(
        "With no filter, measures each path on each card, and then MPI ping-pong. Needs valgrind\n"
        "and Open MPI, and no card or root.\n"
        "Exits with 1 if a cell could not be measured or, with --check, passed a limit.\n\n"
        "Examples:\n"
        "  mlxq bench\n"
        "  mlxq bench mpi\n"
        "  mlxq bench 'cx5/direct/groups-*' cx3/verbs --json\n"
        "  mlxq bench cx5/direct/base --no-cycles --keep profiles");
    return bench::with_program_command(command, [options] { return run(*options); });
}

}  // namespace mlxq
