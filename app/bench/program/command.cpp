// `mlxq bench program`: what a packet costs in an unmodified DPDK program.
#include "command.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <CLI/App.hpp>
#include <CLI/Validators.hpp>
#include <nlohmann/json.hpp>

#include <sstream>

#include "child_process.h"
#include "paths.h"
#include "protocol.h"
#include "run.h"
#include "sim/environment.h"
#include "sim/options.h"
#include "system_call.h"

namespace mlxq::bench {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

struct Options {
    std::string card = "cx5";
    unsigned ports = 2;
    std::vector<std::string> wires;
    std::optional<double> max;
    std::string keep;
    bool json = false;
    std::vector<std::string> command;
};

std::string without_count_and_rate(const std::string& wire) {
    const std::string head = wire.substr(0, wire.find(':') + 1);
    if (!head.ends_with("gen:")) {
        return wire;
    }
    std::string kept = head;
    std::istringstream settings(CLI::detail::to_lower(wire.substr(head.size())));
    for (std::string setting; std::getline(settings >> std::ws, setting, ',');) {
        kept += setting.starts_with("count=") || setting.starts_with("rate=") ? "" : setting + ",";
    }
    return kept;
}

// The meter decides when frames come and how many, so every input is made endless.
std::vector<std::string> card_options(const Options& options) {
    sim::Options card;
    card.card = options.card;
    card.ports = options.ports;
    card.stepped = true;
    card.wires = options.wires.empty() ? std::vector<std::string>{"gen"} : options.wires;
    const sim::Plan plan = sim::make_plan(card);
    std::vector<std::string> words{"--card=" + options.card,
                                   fmt::format("--ports={}", options.ports)};
    for (const std::string& wire : card.wires) {
        words.push_back("--wire=" + without_count_and_rate(wire));
    }
    bool has_capture = false;
    for (const sim::WireEnd& end : plan.ends) {
        if (!end.in.empty() && !fs::is_regular_file(end.in)) {
            throw std::runtime_error(end.in + " is not a file, and each driver's run must read it");
        }
        has_capture |= !end.in.empty();
    }
    if (has_capture) {
        words.emplace_back("--repeat=0");
    }
    return words;
}

// testpmd ends when its input does, so the program gets one that stays open and empty.
FileDescriptor hold_input_open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw_errno("pipe");
    }
    const FileDescriptor read_end(ends[0]);
    dup2(read_end.get(), STDIN_FILENO);
    return FileDescriptor(ends[1]);
}

Json measure_driver(const std::string& driver, const ProgramRun& run, const Options& options) {
    fmt::print(stderr, "mlxq: measuring {} on {}\n", run.command.front(), driver);
    ProgramCost cost;
    try {
        cost = measure_program(run);
    } catch (const std::runtime_error& error) {
        if (interruption() != 0) {
            throw;
        }
        fmt::print(stderr, "mlxq: cannot measure {} on {}: {}\n", run.command.front(), driver,
                   error.what());
        return {{"error", error.what()}};
    }
    Json result{{"instructions_per_packet", std::round(cost.per_packet() * 100) / 100},
                {"received", cost.received},
                {"sent", cost.sent}};
    if (!options.keep.empty()) {
        const fs::path kept = fs::path(options.keep) / ("callgrind.out." + driver);
        fs::copy_file(cost.profile, kept, fs::copy_options::overwrite_existing);
        result["profile"] = kept.string();
    }
    return result;
}

Json measure(const Options& options) {
    const std::vector<std::string> card = card_options(options);
    for (const std::string& word : options.command) {
        if (word.starts_with("net_mlxq") || word.starts_with("--vdev=net_mlxq")) {
            throw UsageError(word + ": the stock driver has no such device; use -a 3b:00.0");
        }
    }
    if (!run_process({"valgrind", "--version"}, [](const std::string&) {}).empty()) {
        throw std::runtime_error("cannot run valgrind, which counts the instructions; install it");
    }
    if (!options.keep.empty()) {
        fs::create_directories(options.keep);
    }
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
        catch_interruption(signal);
    }
    const sim::RunDirectory scratch;
    const FileDescriptor input = hold_input_open();
    sim::preload(built_file(fs::path("app/bench/program") / meter::library_name), scratch.path());
    setenv("TMPDIR", scratch.path().c_str(), 1);
    setenv("MLXQ_AUTOLOAD", "0", 1);
    setenv(meter::stock_devargs_variable, options.card == "cx3" ? "" : "dv_flow_en=0", 1);
    const ProgramRun run{card, options.command, scratch.path()};

    Json results{{"card", options.card}};
    setenv(meter::plugin_variable, plugin_path().c_str(), 1);
    results["mlxq"] = measure_driver("mlxq", run, options);
    if (!results["mlxq"].contains("error")) {
        unsetenv(meter::plugin_variable);
        results["stock"] = measure_driver("stock", run, options);
    }
    return results;
}

std::optional<double> cost_on(const Json& results, const char* driver) {
    if (!results.contains(driver) || results[driver].contains("error")) {
        return std::nullopt;
    }
    return results[driver]["instructions_per_packet"].get<double>();
}

void print_table(const Json& results) {
    fmt::print("{:8}{:>24}{:>10}{:>8}\n", "Driver", "Instructions per packet", "Received", "Sent");
    for (const char* driver : {"mlxq", "stock"}) {
        if (const std::optional<double> cost = cost_on(results, driver)) {
            fmt::print("{:8}{:24.1f}{:10}{:8}\n", driver, *cost,
                       results[driver]["received"].get<uint64_t>(),
                       results[driver]["sent"].get<uint64_t>());
        }
    }
    if (results.contains("ratio")) {
        fmt::print("{:8}{:24.2f}\n", "Ratio", results["ratio"].get<double>());
    }
}

int run(const Options& options) {
    Json results = measure(options);
    const std::optional<double> ours = cost_on(results, "mlxq");
    const std::optional<double> stock = cost_on(results, "stock");
    if (ours && stock) {
        results["ratio"] = std::round(*ours / *stock * 1000) / 1000;
    }
    if (options.json) {
        fmt::print("{}\n", results.dump(2, ' ', false, Json::error_handler_t::replace));
    } else if (ours) {
        print_table(results);
    }
    if (ours && options.max && *ours > *options.max) {
        std::fflush(stdout);
        throw std::runtime_error(
            fmt::format("{} instructions per packet is more than --max {}", *ours, *options.max));
    }
    return ours && stock ? 0 : exit_failure;
}

}  // namespace

Action with_program_command(CLI::App& bench, Action otherwise) {
    const auto options = std::make_shared<Options>();
    CLI::App& command = *bench.add_subcommand(
        "program", "Count the instructions per packet of a DPDK program, on mlxq and on stock");
    command.add_option("--card", options->card, "ConnectX generation (default cx5)")
        ->type_name("CARD")
        ->transform(CLI::IsMember({"cx3", "cx4", "cx5", "cx6"}, CLI::ignore_case));
    command.add_option("--ports", options->ports, "Number of ports (default 2)")
        ->type_name("N")
        ->check(CLI::Range(1U, sim::max_ports));
    command
        .add_option("--wire", options->wires,
                    "Traffic, as for mlxq sim (default gen). It is repeated, in full bursts")
        ->type_name("[PORT=]WIRE")
        ->allow_extra_args(false);
    command.add_option("--max", options->max, "Fail if a packet costs more than this on mlxq")
        ->type_name("N");
    command.add_option("--keep", options->keep, "Leave profiles for callgrind_annotate here")
        ->type_name("DIR");
    command.add_flag("--json", options->json, "Print JSON instead of a table");
    command.add_option("COMMAND", options->command, "The program and its arguments, after --")
        ->type_name("")
        ->required();
    command.positionals_at_end();
    command.footer(
        "Loads each driver into COMMAND, and ends COMMAND itself. Needs valgrind, and no card or\n"
        "root. Exits with 1 if COMMAND could not be measured, or passed --max.\n\n"
        "Example:\n"
        "  mlxq bench program --max 150 -- dpdk-testpmd --no-huge -m 512 -a 3b:00.0 -- \\\n"
        "      --total-num-mbufs 8192 --forward-mode macswap");
    return [options, &bench, &command, otherwise = std::move(otherwise)] {
        if (!command.parsed()) {
            return otherwise();
        }
        if (!bench.parse_order().empty()) {
            throw UsageError("give the options of mlxq bench program after the word program");
        }
        if (options->max && !(*options->max > 0)) {
            throw UsageError("--max takes a number of instructions above 0");
        }
        return run(*options);
    };
}

}  // namespace mlxq::bench
