// The ethdev program that measures every driver. `mlxq bench` runs it on a stepped card as
//     mlxq-bench-worker PLUGIN REQUEST...
// It prints one answer for each request, and stops at the first that fails.
#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <sched.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "tasks.h"

namespace mlxq::bench {
namespace {

// Only a driver that hangs takes this long.
constexpr unsigned request_seconds = 600;

void start_eal(const std::string& plugin) {
    // The stock drivers load first, so they get PCI addresses and mlxq gets interface names. No
    // card has the allowed address: devices are probed as requests name them.
    std::vector<std::string> words{"mlxq-bench-worker",
                                   "-dlibrte_net_mlx4.so",
                                   "-dlibrte_net_mlx5.so",
                                   "-d" + plugin,
                                   "--allow=0000:00:00.0",
                                   fmt::format("--lcores=0@{}", sched_getcpu()),
                                   "--no-huge",
                                   "-m384",
                                   "--no-shconf",
                                   "--no-telemetry",
                                   "--log-level=warning"};
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

    cpu_set_t cpus;
    sched_getaffinity(0, sizeof(cpus), &cpus);
    if (rte_eal_init(static_cast<int>(words.size()), argv.data()) < 0) {
        throw std::runtime_error(fmt::format("EAL did not start: {}", rte_strerror(rte_errno)));
    }
    if (RUNNING_ON_VALGRIND) {  // Counts need no fixed core, and other workers may want this one.
        sched_setaffinity(0, sizeof(cpus), &cpus);
    }
}

bool serve(const char* request) {
    alarm(request_seconds);
    Answer answer;
    try {
        answer = perform(decode_request(request));
    } catch (const std::exception& error) {
        answer.error = error.what();
    }
    std::puts(encode(answer).c_str());
    return answer.error.empty();
}

}  // namespace
}  // namespace mlxq::bench

int main(int argc, char** argv) try {
    if (argc < 3) {
        std::fputs("This program is run by mlxq bench; see mlxq bench --help.\n", stderr);
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    mlxq::bench::start_eal(argv[1]);
    std::puts(mlxq::bench::worker_ready);
    return std::all_of(argv + 2, argv + argc, mlxq::bench::serve) ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
