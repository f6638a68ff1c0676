#include "privileges.h"

#include <sys/resource.h>

#include <array>
#include <fstream>

// libc has it, but no header for it.
extern "C" int capget(cap_user_header_t header, cap_user_data_t data);

namespace mlxq {

bool has_capability(unsigned capability) {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return capget(&header, sets.data()) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) != 0;
}

bool in_user_namespace() {
    uint64_t inside = 0;
    uint64_t outside = 0;
    uint64_t count = 0;
    std::ifstream map("/proc/self/uid_map");
    return map.is_open() && !(map >> inside >> outside >> count && count == UINT32_MAX);
}

std::optional<uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        (has_capability(CAP_IPC_LOCK) && !in_user_namespace())) {
        return std::nullopt;
    }
    return limit.rlim_cur;
}

}  // namespace mlxq
