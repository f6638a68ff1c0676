#include "loader.h"

#include <dlfcn.h>
#include <link.h>
#include <rte_config.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace mlxq::loader {
namespace {

constexpr std::string_view eal_library = "librte_eal.so";
constexpr const char* driver_stem = "librte_net_mlxq-";

bool is_named(std::string_view path, std::string_view start) {
    return path.substr(path.rfind('/') + 1).starts_with(start);
}

// The path of a library whose name so starts, or null. It need not be in the global scope.
const char* loaded_library(std::string_view start) {
    struct Search {
        std::string_view start;
        const char* path;
    } wanted{start, nullptr};
    const auto visit = [](dl_phdr_info* object, size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        search.path = is_named(object->dlpi_name, search.start) ? object->dlpi_name : nullptr;
        return search.path != nullptr ? 1 : 0;
    };
    dl_iterate_phdr(visit, &wanted);
    return wanted.path;
}

std::string release_name(unsigned year, unsigned month) {
    char name[32];
    std::snprintf(name, sizeof name, "%u.%02u", year, month);
    return name;
}

// Beside this library, with links followed.
std::string driver_path(const Host& host) {
    Dl_info self{};
    char resolved[PATH_MAX];
    if (dladdr(reinterpret_cast<void*>(&driver_path), &self) == 0 ||
        realpath(self.dli_fname, resolved) == nullptr) {
        refuse("the plugin's folder has gone");
    }
    const std::string path = resolved;
    return path.substr(0, path.rfind('/') + 1) + driver_stem +
           (host.is_static ? "static.so" : "shared.so");
}

void check_file(const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
        refuse(path + " is missing; copy librte_net_mlxq*.so together, or make a symbolic link");
    }
    // EAL has checked the folders above, but knows nothing of this file.
    if ((status.st_mode & S_IWOTH) != 0) {
        refuse(path + " is world-writable; run chmod o-w on it");
    }
}

// `file` is the one that the dynamic linker stopped at.
const char* remedy_for(std::string_view file) {
    if (is_named(file, "libmlx") || is_named(file, "libibverbs")) {
        return "; install rdma-core's libraries (in Debian, ibverbs-providers)";
    }
    return "; install what is missing, or build mlxq against this program's DPDK, which needs "
           "ethdev and the PCI and vdev buses";
}

}  // namespace

std::optional<Host> find_host() {
    Dl_info eal{};
    // rte_eal_init would mislead, because preloaded tools wrap it.
    if (dladdr(dlsym(RTLD_DEFAULT, "rte_eal_process_type"), &eal) != 0) {
        return Host{.symbols = RTLD_DEFAULT, .is_static = !is_named(eal.dli_fname, eal_library)};
    }
    if (const char* library = loaded_library(eal_library)) {
        return Host{.symbols = dlopen(library, RTLD_LAZY | RTLD_NOLOAD), .is_static = false};
    }
    return std::nullopt;
}

std::string release_of(const Host& host) {
    const auto year = reinterpret_cast<unsigned (*)()>(dlsym(host.symbols, "rte_version_year"));
    const auto month = reinterpret_cast<unsigned (*)()>(dlsym(host.symbols, "rte_version_month"));
    return year != nullptr && month != nullptr ? release_name(year(), month()) : "20.11 or older";
}

bool is_driver_loaded() {
    return dlsym(RTLD_DEFAULT, precede_symbol) != nullptr || loaded_library(driver_stem) != nullptr;
}

void* load_driver(const Host& host) {
    const std::string built_for = release_name(RTE_VER_YEAR, RTE_VER_MONTH);
    if (const std::string running = release_of(host); running != built_for) {
        refuse("this plugin was built for DPDK " + built_for + ", but " +
               program_invocation_short_name + " runs DPDK " + running +
               "; build or install mlxq for that release");
    }
    const std::string path = driver_path(host);
    check_file(path);
    void* driver = dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
    if (driver == nullptr) {
        const std::string error = dlerror();
        refuse(error + remedy_for(error.substr(0, error.find(": "))));
    }
    return driver;
}

void refuse(const std::string& reason) {
    std::fprintf(stderr, "net_mlxq: %s\n", reason.c_str());
    std::fflush(nullptr);
    _exit(EXIT_FAILURE);
}

}  // namespace mlxq::loader
