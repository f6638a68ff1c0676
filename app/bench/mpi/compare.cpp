#include "compare.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "child_process.h"
#include "paths.h"

namespace mlxq::bench {
namespace {

using Words = std::vector<std::string>;

constexpr const char* program_file = "app/bench/mlxq-bench-pingpong";
constexpr const char* provider_file = "lib/fabric/libmlxq-fi.so";

struct Transport {
    const char* name;
    const char* description;
    const char* btl;  // Null for mlxq.
    const char* loss_percent = nullptr;
};

enum Index : uint8_t { memif, tcp, shared_memory, lossy_memif };
constexpr std::array<Transport, 4> transports{{
    {"mlxq", "mlxq over net_memif, MTU 9000", nullptr},
    {"tcp", "Open MPI's TCP on loopback", "tcp,self"},
    {"shared_memory", "Open MPI's shared memory (the floor)", "vader,self"},
    {"mlxq_lossy", "mlxq over net_memif, 1% loss", nullptr, "1"},
}};

struct Sample {
    double latency = 0;
    double bandwidth = 0;
    double frames = 0;
    double dropped = 0;
};
using Round = std::array<Sample, transports.size()>;

void append(Words& words, const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
}

// Each buffer holds a whole frame, and each ring one bulk window of 256 frames. A longer ring would
// only add cache misses.
std::string memif_device(unsigned rank) {
    return fmt::format(
        "net_memif0,role={},socket=/mlxq-bench-{},mac=02:00:00:00:00:0{},bsize=4224,rsize=8",
        rank == 0 ? "server" : "client", getpid(), rank + 1);
}

// A shell gives each rank its device, since Open MPI 5 cannot bind ranks that have two commands.
Words memif_ranks(const Transport& transport) {
    constexpr const char* script =
        R"([ "$OMPI_COMM_WORLD_RANK" = 0 ] && device=$0 || device=$1; shift; )"
        R"(FI_MLXQ_DEVICE=$device exec "$@")";
    // FI_PROVIDER_PATH cannot hold a colon, and the provider's folder might.
    Words words{"-n", "2", "--wdir", built_file(provider_file).parent_path()};
    append(words, {"-x", "FI_PROVIDER_PATH=.", "-x", "FI_PROVIDER=mlxq", "-x", "FI_MLXQ_MTU=9000"});
    append(words, {"sh", "-c", script, memif_device(0), memif_device(1), built_file(program_file)});
    if (transport.loss_percent != nullptr) {
        words.emplace_back(transport.loss_percent);
    }
    return words;
}

Words command_for(const Transport& transport) {
    // This is set in the environment, since Open MPI 5 refuses it as an option, and needs no
    // network on one host.
    Words words{"/usr/bin/env", "OMPI_MCA_oob_tcp_if_include=lo", "mpirun"};
    append(words, {"--allow-run-as-root", "--timeout", "60"});
    append(words, {"--oversubscribe", "--bind-to", "core:overload-allowed"});
    append(words, {"--mca", "btl_tcp_if_include", "lo"});
    if (transport.btl != nullptr) {
        append(words, {"--mca", "pml", "ob1", "--mca", "btl", transport.btl});
        append(words, {"-n", "2", built_file(program_file)});
        return words;
    }
    append(words, {"--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "btl", "self"});
    append(words, {"--mca", "mtl_ofi_provider_include", "mlxq"});
    append(words, memif_ranks(transport));
    return words;
}

struct Failure : std::runtime_error {
    using std::runtime_error::runtime_error;
};

Sample run_once(const Transport& transport) {
    Sample sample;
    std::string output;
    const std::string ending = run_process(command_for(transport), [&](const std::string& line) {
        std::istringstream words(line);
        if (std::string first; words >> first && first == "result") {
            words >> sample.latency >> sample.bandwidth >> sample.frames >> sample.dropped;
        } else if (!line.empty()) {
            output += "\n  " + line;
        }
    });
    if (!ending.empty() || sample.bandwidth == 0) {
        throw Failure(fmt::format("{}: mpirun gave {}{}", transport.name,
                                  ending.empty() ? "no result" : ending, output));
    }
    sample.bandwidth /= 1e9;
    return sample;
}

void show_progress(const std::string& text) {
    if (isatty(STDERR_FILENO) != 0) {
        fmt::print(stderr, "\r\033[K{}", text);
    }
}

// Each round starts with another transport, so that none always follows the same one.
std::vector<Round> run_rounds(unsigned count) {
    std::vector<Round> rounds(count);
    for (unsigned round = 0; round < count; ++round) {
        for (size_t step = 0; step < transports.size(); ++step) {
            const size_t index = (round + step) % transports.size();
            show_progress(fmt::format("MPI ping-pong, round {} of {}: {}", round + 1, count,
                                      transports[index].description));
            rounds[round][index] = run_once(transports[index]);
        }
    }
    return rounds;
}

template <typename Quantity>
Spread spread_of(const std::vector<Round>& rounds, Quantity quantity) {
    std::vector<double> values(rounds.size());
    std::ranges::transform(rounds, values.begin(), quantity);
    std::ranges::sort(values);
    return {(values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2, values.front(),
            values.back()};
}

MpiResult summarise(const std::vector<Round>& rounds) {
    MpiResult result{.rounds = static_cast<unsigned>(rounds.size())};
    for (size_t index = 0; index < transports.size(); ++index) {
        const auto of = [&](double Sample::*field) {
            return spread_of(rounds, [&](const Round& round) { return round[index].*field; });
        };
        const Spread lost = spread_of(rounds, [&](const Round& round) {
            return round[index].dropped / std::max(round[index].frames, 1.0);
        });
        result.transports.push_back({transports[index].name, transports[index].description,
                                     of(&Sample::latency), of(&Sample::bandwidth), lost.median});
    }
    const auto ratio = [&](double Sample::*field, Index above, Index below) {
        return spread_of(
            rounds, [&](const Round& round) { return round[above].*field / round[below].*field; });
    };
    result.targets = {
        {"latency / TCP's", ratio(&Sample::latency, memif, tcp), 0.12, true},
        {"bandwidth / TCP's", ratio(&Sample::bandwidth, memif, tcp), 1},
        {"bandwidth with 1% loss / without", ratio(&Sample::bandwidth, lossy_memif, memif), 0.5}};
    return result;
}

}  // namespace

std::string why_mpi_cannot_run() {
    try {
        built_file(program_file);
        built_file(provider_file);
    } catch (const std::runtime_error& missing) {
        return missing.what();
    }
    bool is_open_mpi = false;
    run_process({"/usr/bin/env", "mpirun", "--version"}, [&](const std::string& line) {
        is_open_mpi |= line.find("open-mpi.org") != std::string::npos;
    });
    return is_open_mpi ? "" : "there is no mpirun of Open MPI on PATH; install openmpi-bin";
}

MpiResult measure_mpi(unsigned rounds) {
    MpiResult result{.error = why_mpi_cannot_run()};
    try {
        if (result.error.empty()) {
            catch_interruption(SIGINT);
            result = summarise(run_rounds(rounds));
        }
    } catch (const Failure& failure) {
        result.error = failure.what();
    }
    show_progress("");
    return result;
}

}  // namespace mlxq::bench
