// Turns a failed system call into an exception.
#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "host/file_descriptor.h"

namespace mlxq {

[[noreturn]] inline void throw_errno(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

// Takes ownership of the file descriptor that a system call returned, or throws if the call failed.
inline FileDescriptor own_or_throw(int result, const std::string& what) {
    if (result < 0) {
        throw_errno(what);
    }
    return FileDescriptor(result);
}

}  // namespace mlxq
