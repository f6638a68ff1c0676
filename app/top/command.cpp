#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <CLI/App.hpp>
#include <CLI/Validators.hpp>

#include <thread>

#include "commands.h"
#include "system_call.h"
#include "top/sample.h"

namespace mlxq {
namespace {

using top::Json;
using Seconds = std::chrono::duration<double>;

struct Options {
    std::optional<std::string> file_prefix;
    std::optional<pid_t> pid;
    double interval = 1;
    std::optional<int> count;
    bool json = false;
};

// Draws over the last screen, so that nothing flickers.
void refresh(const std::vector<std::string>& lines) {
    winsize size{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    size_t rows_left = size.ws_row != 0 ? size.ws_row - 1 : SIZE_MAX;
    fmt::print("\033[H");
    for (const std::string& line : lines) {
        const size_t rows = size.ws_col != 0 ? 1 + line.size() / size.ws_col : 1;
        if (rows >= rows_left) {
            fmt::print("More follows on a taller terminal, or through a pipe.\033[K\n");
            break;
        }
        rows_left -= rows;
        fmt::print("{}\033[K\n", line);
    }
    fmt::print("\033[J");
}

void show(const Json& ports, pid_t pid, Seconds elapsed, const Options& options) {
    const auto now = std::chrono::system_clock::now();
    if (options.json) {
        const Json sample{{"time", Seconds(now.time_since_epoch()).count()},
                          {"seconds", elapsed.count()},
                          {"pid", pid},
                          {"ports", ports}};
        fmt::print("{}\n", sample.dump());
    } else {
        std::vector<std::string> lines = top::describe(ports);
        const std::time_t time = std::chrono::system_clock::to_time_t(now);
        lines.insert(lines.begin(), fmt::format("{:%T}, process {}", *std::localtime(&time), pid));
        if (isatty(STDOUT_FILENO) != 0) {
            refresh(lines);
        } else {
            fmt::print("{}\n\n", fmt::join(lines, "\n"));
        }
    }
    if (std::fflush(stdout) != 0) {
        throw_errno("cannot write the output");
    }
}

int watch(const Options& options) {
    top::Telemetry program = top::Telemetry::find(options.file_prefix, options.pid);
    try {
        auto then = std::chrono::steady_clock::now();
        Json earlier = top::read_ports(program);
        for (int64_t shown = 0; shown != options.count; ++shown) {
            std::this_thread::sleep_until(then + Seconds(options.interval));
            const auto now = std::chrono::steady_clock::now();
            const Seconds elapsed = now - std::exchange(then, now);
            Json ports = top::read_ports(program);
            top::add_rates(ports, earlier, elapsed.count());
            show(ports, program.pid(), elapsed, options);
            earlier = std::move(ports);
        }
    } catch (const top::ProgramEnded&) {
        fmt::print(stderr, "mlxq: the program has ended\n");
    }
    return 0;
}

}  // namespace

Action top_command(CLI::App& command) {
    const auto options = std::make_shared<Options>();
    command.description("Watch a running DPDK program's rates, rings and losses");
    command.add_option("--file-prefix", options->file_prefix, "The program with this EAL prefix")
        ->type_name("NAME");
    command.add_option("--pid", options->pid, "The program with this process id")->type_name("N");
    command.add_option("--interval", options->interval, "Time between readings (default 1)")
        ->type_name("SECONDS")
        ->check(CLI::Range(0.01, 86400.0));
    command.add_option("--count", options->count, "Stop after this many readings")
        ->type_name("N")
        ->check(CLI::Range(1, INT32_MAX));
    command.add_flag("--json", options->json, "Print a line of JSON for each reading");
    command.footer(
        "Reads DPDK's telemetry, so run it as the program's user. It ends when the program does.\n"
        "Bits leave out the CRC, preamble and gap. A ring's use is the frames that wait for the\n"
        "program (rx) or for their completion (tx).\n\n"
        "Example:\n"
        "  sudo mlxq top --json --count 10");
    return [options] { return watch(*options); };
}

}  // namespace mlxq
