// Control code throws; each entry from DPDK turns that into one log line and an errno.
#pragma once

#include <rte_errno.h>

#include <exception>

#include "base/dpdk.h"

namespace mlxq {

class Error : public std::exception {
public:
    [[gnu::format(printf, 3, 4)]] Error(int code, const char* format, ...);

    int code() const { return code_; }
    const char* what() const noexcept override { return message_; }

private:
    int code_;
    char message_[700];
};

// Describes a call into rdma-core that failed with `code`, and adds the usual remedy.
Error verbs_error(int code, const char* action);

inline void check(int result, const char* action) {
    if (result != 0) {
        throw verbs_error(result > 0 ? result : errno, action);
    }
}

// Runs `work`, and logs what it throws. Returns 0 or a negative errno.
template <typename Work>
int guarded(const char* device, Work work) noexcept {
    int code = ENOMEM;
    try {
        work();
        return 0;
    } catch (const Error& error) {
        log(RTE_LOG_ERR, "%s: %s", device, error.what());
        code = error.code();
    } catch (const std::exception& error) {
        log(RTE_LOG_ERR, "%s: out of memory (%s)", device, error.what());
    }
    rte_errno = code;
    return -code;
}

}  // namespace mlxq
