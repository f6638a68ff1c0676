#include "paths.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "layout.h"

namespace mlxq {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> cache_directories() {
    std::vector<fs::path> directories;
    const auto add = [&](const char* base, const char* below) {
        if (base != nullptr && base[0] == '/') {
            directories.push_back(fs::path(base) / below);
        }
    };
    const passwd* user = getpwuid(geteuid());
    add(std::getenv("XDG_CACHE_HOME"), "mlxq");
    add(std::getenv("HOME"), ".cache/mlxq");
    add(user != nullptr ? user->pw_dir : nullptr, ".cache/mlxq");
    add(std::getenv("XDG_RUNTIME_DIR"), "mlxq");
    return directories;
}

void make_private_directories(const fs::path& directory) {
    if (!fs::exists(directory)) {
        make_private_directories(directory.parent_path());
        fs::create_directory(directory);
        fs::permissions(directory, fs::perms::others_write, fs::perm_options::remove);
    }
}

// Renames into place, so that a program that has the old copy loaded is not disturbed.
void refresh_copy(const fs::path& source, const fs::path& copy) {
    const auto built = fs::last_write_time(source);
    if (fs::exists(copy) && fs::last_write_time(copy) == built) {
        return;
    }
    make_private_directories(copy.parent_path());
    const fs::path draft = fmt::format("{}.{}", copy.string(), getpid());
    fs::copy_file(source, draft, fs::copy_options::overwrite_existing);
    fs::permissions(draft, fs::perms::others_write, fs::perm_options::remove);
    fs::last_write_time(draft, built);
    fs::rename(draft, copy);
}

// The plugin loads the driver from its own folder, so the driver's files are copied too, and before
// it.
void copy_plugin(const fs::path& plugin, const fs::path& directory) {
    for (const char* suffix : {"-shared.so", "-static.so", ".so"}) {
        const std::string name = plugin.stem().string() + suffix;
        refresh_copy(plugin.parent_path() / name, directory / name);
    }
}

// The directory is found relative to the command, so that an installation can be staged or moved.
// If it is not there, as when the command's path has a symbolic link, the configured one is used.
fs::path private_directory() {
    const fs::path configured = MLXQ_PRIVATE_DIRECTORY;
    const fs::path moved =
        own_path().parent_path() / configured.lexically_relative(MLXQ_BIN_DIRECTORY);
    return fs::exists(moved) ? moved.lexically_normal() : configured;
}

}  // namespace

fs::path own_path() {
    return fs::read_symlink("/proc/self/exe");
}

bool is_installed() {
    const fs::path beside = own_path().parent_path();
    return !fs::exists(beside / "drivers/net/mlxq") && !fs::exists(beside / "lib/sim");
}

fs::path built_file(const fs::path& relative) {
    const bool installed = is_installed();
    fs::path path =
        installed ? private_directory() / relative.filename() : own_path().parent_path() / relative;
    if (!fs::exists(path)) {
        throw std::runtime_error(
            fmt::format("{} is missing; {}", path.string(),
                        installed ? "install mlxq again" : "build it with ninja"));
    }
    return path;
}

fs::path cache_directory() {
    for (const fs::path& directory : cache_directories()) {
        fs::path existing = directory;
        while (access(existing.c_str(), F_OK) != 0) {
            existing = existing.parent_path();
        }
        if (access(existing.c_str(), W_OK) == 0) {
            return directory;
        }
    }
    throw std::runtime_error(
        "there is no place for a cache; set XDG_CACHE_HOME to a directory of yours");
}

bool eal_trusts(const fs::path& path) {
    std::error_code error;
    fs::path step = fs::weakly_canonical(path, error);
    for (; !error && step.has_relative_path(); step = step.parent_path()) {
        const fs::file_status status = fs::status(step, error);
        if (status.type() == fs::file_type::not_found) {
            error.clear();
        } else if ((status.permissions() & fs::perms::others_write) != fs::perms::none) {
            return false;
        }
    }
    return !error;
}

fs::path built_plugin() {
    return built_file("drivers/net/mlxq/librte_net_mlxq.so");
}

fs::path plugin_path() {
    fs::path built = built_plugin();
    if (eal_trusts(built)) {
        return built;
    }
    const std::string checkout = fmt::format("{:016x}", fs::hash_value(built));
    for (const fs::path& cache : cache_directories()) {
        fs::path copy = cache / checkout / built.filename();
        try {
            if (eal_trusts(copy)) {
                copy_plugin(built, copy.parent_path());
                return copy;
            }
        } catch (const fs::filesystem_error&) {
            continue;  // The directory may be read-only, for example.
        }
    }
    throw std::runtime_error(
        fmt::format("EAL refuses {}, which lies under a world-writable directory; set "
                    "XDG_CACHE_HOME to a directory of yours that does not",
                    built.string()));
}

}  // namespace mlxq
