#pragma once

#include <mlxq/msg.h>

#include <cerrno>
#include <cstring>

#include "host/file_descriptor.h"

namespace mlxq::msg {

// Passes a system call's result on, or throws.
inline int checked(int result, const char* action) {
    if (result < 0) {
        throw Error(std::string("cannot ") + action + ": " + std::strerror(errno));
    }
    return result;
}

}  // namespace mlxq::msg
