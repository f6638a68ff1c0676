#include "sim/environment.h"

#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "paths.h"
#include "state.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

// LD_PRELOAD has no way to quote these.
bool can_preload_from(const std::string& path) {
    return path.find_first_of(" :$") == std::string::npos;
}

void prepend_to_variable(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    setenv(name, (old != nullptr && *old != '\0' ? value + ":" + old : value).c_str(), 1);
}

// A model that was built with a sanitizer needs its runtime ahead of it, in any program.
void preload_own_sanitizer() {
    for (const char* symbol : {"__asan_init", "__tsan_init"}) {
        Dl_info runtime{};
        if (dladdr(dlsym(RTLD_DEFAULT, symbol), &runtime) != 0 &&
            std::strstr(runtime.dli_fname, ".so") != nullptr) {
            prepend_to_variable("LD_PRELOAD", runtime.dli_fname);
        }
    }
}

std::vector<pid_t> all_processes() {
    std::vector<pid_t> processes;
    for (const auto& entry : fs::directory_iterator("/proc")) {
        if (const pid_t process = std::atoi(entry.path().filename().c_str()); process > 0) {
            processes.push_back(process);
        }
    }
    return processes;
}

}  // namespace

RunDirectory::RunDirectory() {
    std::error_code error;
    const fs::path temporary = fs::temp_directory_path(error);
    if (error) {
        throw std::system_error(error, "cannot use TMPDIR; set it to a directory, or unset it");
    }
    const std::string base = fs::canonical(temporary);
    path_ = (can_preload_from(base) ? base : "/tmp") + "/mlxq-sim.XXXXXX";
    if (mkdtemp(path_.data()) == nullptr) {
        throw_errno("cannot make " + path_);
    }
}

RunDirectory::~RunDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

void preload(const std::string& library, const std::string& directory) {
    fs::path path = library;
    if (!can_preload_from(library)) {
        path = directory / path.filename();
        if (!fs::is_symlink(path)) {
            fs::create_symlink(library, path);
        }
    }
    prepend_to_variable("LD_PRELOAD", path);
}

void set_environment(const std::string& directory) {
    setenv(directory_variable, directory.c_str(), 1);
    preload(built_file("lib/sim/libmlxq-sim.so"), directory);
    preload_own_sanitizer();
    prepend_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    if (run().config.checks_doorbells) {
        // The handlers allocate, which is safe: only a write to a register enters them.
        prepend_to_variable("TSAN_OPTIONS", "report_signal_unsafe=0");
    }
    // Open MPI 5 would overwrite the model's mmap with one that goes straight to the kernel.
    setenv("OMPI_MCA_memory", "^patcher", 0);
    // These would make libibverbs and DPDK bypass the model's sysfs.
    unsetenv("SYSFS_PATH");
    unsetenv("SYSFS_PCI_DEVICES");
}

RunMembers::RunMembers(const std::string& directory)
    : directory_(directory), variable_(fmt::format("{}={}", directory_variable, directory)) {}

bool RunMembers::is_member(pid_t process) const {
    std::ifstream environment(fmt::format("/proc/{}/environ", process));
    for (std::string entry; std::getline(environment, entry, '\0');) {
        if (entry == variable_) {
            return true;
        }
    }
    return false;
}

void RunMembers::send_signal(int signal) const {
    for (const pid_t process : all_processes()) {
        if (is_member(process)) {
            kill(process, signal);
        }
    }
}

// A process may hide or overwrite its environment, but then it is known by its use of the card.
bool RunMembers::any_left() {
    if (is_state_in_use(directory_) || is_member(last_found_)) {
        return true;
    }
    const std::vector<pid_t> processes = all_processes();
    const auto found = std::ranges::find_if(processes, [&](pid_t each) { return is_member(each); });
    last_found_ = found != processes.end() ? *found : 0;
    return last_found_ != 0;
}

}  // namespace mlxq::sim
