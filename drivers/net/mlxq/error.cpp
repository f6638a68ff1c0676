#include "error.h"

#include <cstdarg>

namespace mlxq {
namespace {

RTE_LOG_REGISTER(log_type, pmd.net.mlxq, NOTICE);

const char* remedy(int code) {
    switch (code) {
    case EPERM:
    case EACCES:
        return "; run as root, or with CAP_NET_RAW and access to /dev/infiniband";
    case ENOMEM:
        return "; give EAL more memory, or raise the locked-memory limit (ulimit -l, CAP_IPC_LOCK)";
    case EPROTONOSUPPORT:
        return "; a ConnectX-3 needs flow steering: load mlx4_core with log_num_mgm_entry_size=-1";
    case EIO:
        return "; the device may have failed or gone: see the kernel's log";
    default:
        return "; see the kernel's log";
    }
}

}  // namespace

void log(uint32_t level, const char* format, ...) {
    char line[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    rte_log(level, log_type, "net_mlxq: %s\n", line);
}

Error::Error(int code, const char* format, ...) : code_(code > 0 ? code : EINVAL) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message_, sizeof message_, format, arguments);
    va_end(arguments);
}

Error verbs_error(int code, const char* action) {
    return {code, "cannot %s: %s%s", action, strerror(code), remedy(code)};
}

}  // namespace mlxq
