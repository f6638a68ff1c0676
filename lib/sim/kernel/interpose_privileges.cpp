// Reports that the program has the capabilities and the locked-memory limit that the model's kernel
// needs, unless a fault takes them away. This grants nothing on the host.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>

#include "kernel/interpose.h"

namespace mlxq::sim {
namespace {

constexpr std::array<std::pair<uint32_t, Fault>, 3> capabilities{{
    {CAP_TO_MASK(CAP_NET_ADMIN), Fault::no_net_admin},
    {CAP_TO_MASK(CAP_NET_RAW), Fault::no_net_raw},
    {CAP_TO_MASK(CAP_IPC_LOCK), Fault::memlock},
}};

bool is_self(pid_t process) {
    return intercepting() && (process == 0 || process == getpid() || process == gettid());
}

// A process that cannot reach the run, as after a change of user, keeps the host's answer.
template <typename Amend>
void amend(Amend change) {
    system_call([&](Machine::Access&) {
        change(run().faults);
        return 0;
    });
}

[[gnu::noinline]] void report_locked_memory(rlimit& limit) {
    if (intercepting()) {
        amend([&](const Faults& faults) {
            limit.rlim_cur = faults.active(Fault::memlock) ? faults.memlock_bytes() : RLIM_INFINITY;
            limit.rlim_max = limit.rlim_cur;
        });
    }
}

}  // namespace

MLXQ_HOOK(int, capget, cap_user_header_t header, cap_user_data_t sets) {
    const int result = MLXQ_REAL(capget)(header, sets);
    if (result == 0 && sets != nullptr && is_self(header->pid)) {
        amend([&](const Faults& faults) {
            for (const auto& [mask, fault] : capabilities) {
                uint32_t& effective = sets->effective;
                effective = faults.active(fault) ? effective & ~mask : effective | mask;
            }
        });
    }
    return result;
}

// A program may pass back what capget reported. The host would refuse a capability that only the
// model had granted, so those are removed.
MLXQ_HOOK(int, capset, cap_user_header_t header, const __user_cap_data_struct* sets) {
    if (header == nullptr || sets == nullptr || header->version != _LINUX_CAPABILITY_VERSION_3 ||
        !intercepting()) {
        return MLXQ_REAL(capset)(header, sets);
    }
    std::array real{sets[0], sets[1]};
    for (const auto& [mask, fault] : capabilities) {
        real[0].effective &= real[0].permitted | ~mask;
    }
    return MLXQ_REAL(capset)(header, real.data());
}

// Sanitizers ask for other limits before they, or dlsym, can work, so this uses the raw system
// call.
#define MLXQ_LIMIT_HOOK(name)                                                                     \
    extern "C" [[gnu::no_sanitize("address", "thread")]] int hook_##name(int, rlimit*);           \
    MLXQ_HOOK(int, name, int resource, rlimit* limit) {                                           \
        const int result = static_cast<int>(syscall(SYS_prlimit64, 0, resource, nullptr, limit)); \
        if (result == 0 && resource == RLIMIT_MEMLOCK) {                                          \
            report_locked_memory(*limit);                                                         \
        }                                                                                         \
        return result;                                                                            \
    }

MLXQ_LIMIT_HOOK(getrlimit)
MLXQ_LIMIT_HOOK(getrlimit64)

}  // namespace mlxq::sim
