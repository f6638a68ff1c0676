#include "eal.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_bus.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>

#include "host/file_descriptor.h"
#include "object.h"

namespace mlxq::fabric {
namespace {

std::filesystem::path find_own_path() {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&find_own_path), &self);
    std::error_code ignored;
    return std::filesystem::canonical(self.dli_fname, ignored);
}

// It is found at load time, since FI_PROVIDER_PATH may be relative and the program may change its
// directory.
const std::filesystem::path own_path = find_own_path();

// EAL prints its usage on stdout, which is the program's.
class StdoutToStderr {
public:
    StdoutToStderr() {
        std::fflush(stdout);
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
    StdoutToStderr(const StdoutToStderr&) = delete;

    ~StdoutToStderr() {
        std::fflush(stdout);
        dup2(saved_.get(), STDOUT_FILENO);
    }

private:
    FileDescriptor saved_{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)};
};

// One lcore, which may run wherever this thread may.
std::string lcore_on(const cpu_set_t& cpus) {
    std::vector<int> numbers;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &cpus)) {
            numbers.push_back(cpu);
        }
    }
    return fmt::format("--lcores=0@({})", fmt::join(numbers, ","));
}

// No device is probed, and no file is shared with other ranks.
std::vector<std::string> eal_arguments(const Settings& settings, const cpu_set_t& cpus) {
    std::vector<std::string> words{program_invocation_short_name, lcore_on(cpus), "--no-pci",
                                   "--no-telemetry", "--log-level=*:warning"};
    if (rte_bus_find_by_name("auxiliary") != nullptr) {
        words.emplace_back("--allow=auxiliary:");  // Or net/mlx5 would take every sub-function.
    }
    if (settings.hugepages) {
        words.insert(words.end(), {"--in-memory", "--iova-mode=va"});
    } else {
        words.insert(words.end(),
                     {"--no-huge", "--no-shconf", fmt::format("-m{}", settings.megabytes)});
    }
    words.insert(words.end(), settings.eal_arguments.begin(), settings.eal_arguments.end());
    return words;
}

// Returns what went wrong, or nothing.
std::string initialise_eal(const Settings& settings) {
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) {
        return fmt::format("EAL takes up to {} CPUs, and this machine has more", CPU_SETSIZE);
    }
    // EAL keeps pointers into these.
    static auto& words = *new std::vector<std::string>(eal_arguments(settings, cpus));
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](auto& word) { return word.data(); });

    std::optional<StdoutToStderr> diverted;
    if (!settings.eal_arguments.empty()) {
        diverted.emplace();
    }
    const int taken = rte_eal_init(static_cast<int>(words.size()), arguments.data());
    const int error = rte_errno;
    sched_setaffinity(0, sizeof cpus, &cpus);
    if (taken < 0) {
        return fmt::format(
            "EAL did not start ({}); check FI_MLXQ_EAL_ARGS, FI_MLXQ_HUGEPAGES and "
            "FI_MLXQ_MEMORY_MB against its messages above",
            rte_strerror(error));
    }
    if (taken + 1 < std::ssize(words)) {
        return fmt::format("FI_MLXQ_EAL_ARGS: '{}' is not an option of EAL", arguments[taken + 1]);
    }
    return {};
}

}  // namespace

// This does not use EAL's -d, which refuses a file below a world-writable directory. That check
// adds nothing here: the driver lies beside this library, so whoever could replace one could
// replace the other.
void load_driver() {
    const std::filesystem::path driver = own_path.parent_path() / "librte_net_mlxq.so";
    if (dlopen(driver.c_str(), RTLD_NOW | RTLD_NODELETE) == nullptr) {
        throw Error(FI_ENODEV, fmt::format("{}; the driver must lie beside {}, so link to the "
                                           "provider instead of copying it",
                                           dlerror(), own_path.filename().string()));
    }
}

void start_eal(const Settings& settings) {
    static const std::string failure = rte_lcore_count() != 0 ? "" : initialise_eal(settings);
    if (!failure.empty()) {
        throw Error(FI_EINVAL, failure);
    }
}

}  // namespace mlxq::fabric
