#include "error.h"

#include <cstdarg>

#include "host/privileges.h"
#include "host/problems.h"

namespace mlxq {
namespace {

RTE_LOG_REGISTER(log_type, pmd.net.mlxq, NOTICE);

// A provider that frees a failed queue's ring calls madvise, which some kernels refuse for
// hugepages. Its EINVAL then hides the real error.
std::optional<Problem> behind_lost_errno() {
    return has_capability(CAP_NET_RAW) ? problem::cause_of_errno(ENOMEM) : problem::no_net_raw();
}

std::string explanation(int code, std::string_view action) {
    if (code == EINVAL && action.starts_with("create")) {
        if (const std::optional<Problem> suspect = behind_lost_errno()) {
            return "that may be because " + suspect->line();
        }
    }
    const std::optional<Problem> known = problem::cause_of_errno(code);
    if (code == ENOMEM) {
        return "EAL may need more memory" + (known ? "; also, " + known->line() : "");
    }
    if (known) {
        return known->line();
    }
    return code == EIO ? "the device may have failed or gone: see the kernel's log"
                       : "see the kernel's log, and run mlxq doctor";
}

}  // namespace

void log(uint32_t level, const char* format, ...) {
    char line[800];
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
    return {code, "cannot %s: %s; %s", action, strerror(code), explanation(code, action).c_str()};
}

}  // namespace mlxq
