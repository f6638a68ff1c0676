#include "eal.h"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <sched.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

// The stock drivers call this as they load. libibverbs would then read /proc/self/smaps for each
// ring, which under callgrind takes longer than all the rest. These programs never fork.
extern "C" int ibv_fork_init() {
    return 0;
}

namespace mlxq::bench {

void start_eal(const std::string& plugin) {
    // The stock drivers load first, so they get PCI addresses and mlxq gets interface names. No
    // card has the allowed address: devices are probed as they are needed.
    std::vector<std::string> words{"mlxq",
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
    sched_setaffinity(0, sizeof(cpus), &cpus);  // Other programs may have started on this core.
}

}  // namespace mlxq::bench
