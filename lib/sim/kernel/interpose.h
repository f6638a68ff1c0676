// What the replacements for libc's functions share.
#pragma once

#include <dlfcn.h>

#include <system_error>

#include "kernel/descriptors.h"
#include "machine.h"

// Defines a replacement. It has a name of its own here, so that libc's headers, with their
// attributes and their large-file renaming, need not agree with it.
#define MLXQ_HOOK(Result, name, ...)                                                      \
    extern "C" [[gnu::visibility("default")]] Result hook_##name(__VA_ARGS__) asm(#name); \
    extern "C" Result hook_##name(__VA_ARGS__)

// The libc function that a replacement hides.
#define MLXQ_REAL(name)                                                  \
    ([] {                                                                \
        static std::atomic<void*> address;                               \
        if (address == nullptr) {                                        \
            address = dlsym(RTLD_NEXT, #name);                           \
        }                                                                \
        return reinterpret_cast<decltype(&hook_##name)>(address.load()); \
    }())

namespace mlxq::sim {

// Whether a call comes from the program, in a run.
inline bool intercepting() {
    return !Machine::Inside::now() && Machine::directory() != nullptr;
}

inline bool is_ours(int descriptor, DescriptorKind kind) {
    return kind_of(descriptor) == kind && intercepting() && Machine::existing() != nullptr;
}

// Runs `body` on the machine. Returns its result, or -1 with errno set.
template <typename Body>
auto system_call(Body body) -> decltype(body(std::declval<Machine::Access&>())) {
    int error = errno;
    try {
        Machine::Access machine;
        const auto result = body(machine);
        errno = error;
        return result;
    } catch (const Refusal& refusal) {
        error = refusal.error;
    } catch (const std::system_error& failure) {
        error = failure.code().value();
    } catch (const std::exception&) {
        error = EIO;
    }
    errno = error;
    return -1;
}

// An ioctl on a uverbs descriptor.
int invoke_method(int device, unsigned long request, void* header);

// The datagram's size if the model took it, or 0 if it is for the host.
ssize_t send_netlink(int socket, Bytes datagram);

}  // namespace mlxq::sim
