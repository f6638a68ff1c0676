// Paths that belong to the model lead into the run's directory. That also hides real cards.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <climits>
#include <cstdarg>
#include <cstdio>

#include "kernel/interface_list.h"
#include "kernel/interpose.h"
#include "kernel/sysfs.h"

namespace mlxq::sim {
namespace {

constexpr std::string_view device_node = "/dev/infiniband/uverbs";

// Converts to the path that libc should get.
class Redirected {
public:
    explicit Redirected(const char* path) : original_(path) {
        if (path != nullptr && path[0] == '/' && is_the_models(path) && intercepting()) {
            redirected_ = std::string(Machine::directory()) + path;
        }
    }

    const char* get() const { return redirected_.empty() ? original_ : redirected_.c_str(); }

    // Like get(), but first brings the content up to date, for a file or directory that is about to
    // be read.
    const char* refreshed() {
        if (original_ != nullptr && is_interface_list(original_) && intercepting()) {
            const Machine::Inside inside;
            redirected_ = list_interfaces(Machine::directory());
        } else if (is_live_file(redirected_)) {
            system_call([this](Machine::Access&) {
                tree_lock_.emplace(refresh_live_files(Machine::directory(), run()));
                return 0;
            });
        }
        return get();
    }

private:
    const char* original_;
    std::string redirected_;
    std::optional<File> tree_lock_;
};

// The PCI function whose uverbs node this is.
std::optional<unsigned> node_at(const char* path) {
    unsigned function = 0;
    const std::string_view name = path != nullptr ? path : "";
    if (!name.starts_with(device_node) || !intercepting()) {
        return std::nullopt;
    }
    const auto [end, error] =
        std::from_chars(name.begin() + device_node.size(), name.end(), function);
    return error == std::errc() && end == name.end() ? std::optional(function) : std::nullopt;
}

// Whether the path is a uverbs node that cannot be opened. If so, errno says why.
bool is_denied(const char* path) {
    const auto function = node_at(path);
    return function && system_call([&](Machine::Access& machine) {
                           machine->require_node(*function);
                           return 0;
                       }) != 0;
}

template <typename Open>
int open_path(const char* path, Open open) {
    if (const auto function = node_at(path)) {
        return system_call(
            [&](Machine::Access& machine) { return machine->open_device(*function); });
    }
    return open(Redirected(path).refreshed());
}

bool takes_mode(int flags) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

}  // namespace

#define MLXQ_MODE_AFTER(flags)                                        \
    va_list rest;                                                     \
    va_start(rest, flags);                                            \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
    va_end(rest)

// Each of these has a twin for large files, whose name has 64 in it.
#define MLXQ_PATH_HOOKS(bits)                                                                      \
    MLXQ_HOOK(int, open##bits, const char* path, int flags, ...) {                                 \
        MLXQ_MODE_AFTER(flags);                                                                    \
        return open_path(path, [&](auto to) { return MLXQ_REAL(open##bits)(to, flags, mode); });   \
    }                                                                                              \
    MLXQ_HOOK(int, openat##bits, int base, const char* path, int flags, ...) {                     \
        MLXQ_MODE_AFTER(flags);                                                                    \
        return open_path(path,                                                                     \
                         [&](auto to) { return MLXQ_REAL(openat##bits)(base, to, flags, mode); }); \
    }                                                                                              \
    MLXQ_HOOK(int, __open##bits##_2, const char* path, int flags) {                                \
        return hook_open##bits(path, flags, 0);                                                    \
    }                                                                                              \
    MLXQ_HOOK(int, __openat##bits##_2, int base, const char* path, int flags) {                    \
        return hook_openat##bits(base, path, flags, 0);                                            \
    }                                                                                              \
    MLXQ_HOOK(FILE*, fopen##bits, const char* path, const char* mode) {                            \
        return MLXQ_REAL(fopen##bits)(Redirected(path).refreshed(), mode);                         \
    }                                                                                              \
    MLXQ_HOOK(int, stat##bits, const char* path, void* status) {                                   \
        return MLXQ_REAL(stat##bits)(Redirected(path).get(), status);                              \
    }                                                                                              \
    MLXQ_HOOK(int, lstat##bits, const char* path, void* status) {                                  \
        return MLXQ_REAL(lstat##bits)(Redirected(path).get(), status);                             \
    }                                                                                              \
    MLXQ_HOOK(int, fstatat##bits, int base, const char* path, void* status, int flags) {           \
        return MLXQ_REAL(fstatat##bits)(base, Redirected(path).get(), status, flags);              \
    }                                                                                              \
    MLXQ_HOOK(int, scandir##bits, const char* path, void* list, void* filter, void* order) {       \
        return MLXQ_REAL(scandir##bits)(Redirected(path).refreshed(), list, filter, order);        \
    }                                                                                              \
    static int status_of##bits(int descriptor, void* status);                                      \
    MLXQ_HOOK(int, fstat##bits, int descriptor, void* status) {                                    \
        return status_of##bits(descriptor, status);                                                \
    }                                                                                              \
    /* libibverbs checks that it opened the device that sysfs names. */                            \
    static int status_of##bits(int descriptor, void* status) {                                     \
        return is_ours(descriptor, DescriptorKind::device)                                         \
                   ? MLXQ_REAL(stat##bits)("/dev/null", status)                                    \
                   : MLXQ_REAL(fstat##bits)(descriptor, status);                                   \
    }

// ThreadSanitizer, and programs built before glibc 2.33, call these instead.
#define MLXQ_OLD_STAT_HOOKS(bits)                                                     \
    MLXQ_HOOK(int, __xstat##bits, int /*version*/, const char* path, void* status) {  \
        return MLXQ_REAL(stat##bits)(Redirected(path).get(), status);                 \
    }                                                                                 \
    MLXQ_HOOK(int, __lxstat##bits, int /*version*/, const char* path, void* status) { \
        return MLXQ_REAL(lstat##bits)(Redirected(path).get(), status);                \
    }                                                                                 \
    MLXQ_HOOK(int, __fxstat##bits, int /*version*/, int descriptor, void* status) {   \
        return status_of##bits(descriptor, status);                                   \
    }

MLXQ_PATH_HOOKS()
MLXQ_PATH_HOOKS(64)
MLXQ_OLD_STAT_HOOKS()
MLXQ_OLD_STAT_HOOKS(64)

MLXQ_HOOK(DIR*, opendir, const char* path) {
    return MLXQ_REAL(opendir)(Redirected(path).refreshed());
}

MLXQ_HOOK(int, statx, int base, const char* path, int flags, unsigned mask, void* status) {
    return MLXQ_REAL(statx)(base, Redirected(path).get(), flags, mask, status);
}

MLXQ_HOOK(int, access, const char* path, int mode) {
    return mode != F_OK && is_denied(path) ? -1 : MLXQ_REAL(access)(Redirected(path).get(), mode);
}

MLXQ_HOOK(int, faccessat, int base, const char* path, int mode, int flags) {
    return mode != F_OK && is_denied(path)
               ? -1
               : MLXQ_REAL(faccessat)(base, Redirected(path).get(), mode, flags);
}

MLXQ_HOOK(ssize_t, readlink, const char* path, char* target, size_t size) {
    return MLXQ_REAL(readlink)(Redirected(path).get(), target, size);
}

MLXQ_HOOK(ssize_t, __readlink_chk, const char* path, char* target, size_t size, size_t room) {
    return MLXQ_REAL(__readlink_chk)(Redirected(path).get(), target, size, room);
}

MLXQ_HOOK(ssize_t, readlinkat, int base, const char* path, char* target, size_t size) {
    return MLXQ_REAL(readlinkat)(base, Redirected(path).get(), target, size);
}

MLXQ_HOOK(char*, __realpath_chk, const char* path, char* resolved, size_t room) {
    const Redirected redirected(path);
    char* result = MLXQ_REAL(__realpath_chk)(redirected.get(), resolved, room);
    // The run's directory is removed from the result if what remains leads back into the model's
    // tree.
    if (result != nullptr && redirected.get() != path) {
        const std::string_view whole = result;
        const std::string_view run_directory = Machine::directory();
        if (whole.starts_with(run_directory) && is_the_models(whole.substr(run_directory.size()))) {
            std::memmove(result, result + run_directory.size(),
                         whole.size() - run_directory.size() + 1);
        }
    }
    return result;
}

// This avoids dlsym, which may find the old version of realpath that refuses a null buffer.
MLXQ_HOOK(char*, realpath, const char* path, char* resolved) {
    return hook___realpath_chk(path, resolved, PATH_MAX);
}

}  // namespace mlxq::sim
