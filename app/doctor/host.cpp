#include "doctor/host.h"

#include <sys/stat.h>
#include <unistd.h>

#include <sstream>

#include "host/privileges.h"
#include "paths.h"
#include "plugin_fit.h"

namespace mlxq::doctor {
namespace {

void check_locked_memory(bool has_card, uint64_t needed, Checks& checks) {
    const std::optional<uint64_t> limit = locked_memory_limit();
    constexpr uint64_t plenty = 1 << 30;
    if (!limit) {
        return checks.pass("locked-memory", "no limit");
    }
    if (*limit >= std::max(needed, plenty)) {
        return checks.pass("locked-memory", "up to " + size_in_words(*limit));
    }
    if (checks.found("locked-memory")) {
        return;
    }
    Problem found = problem::little_locked_memory(*limit);
    if (!has_card) {
        return checks.add(Severity::note, found);
    }
    found.cause += ", and the command below needs " + size_in_words(needed);
    checks.add(*limit < needed ? Severity::error : Severity::warning, found);
}

std::string rebuild_command() {
    const sysfs::Path directory = own_path().parent_path();
    if (is_installed() && directory == "/usr/bin") {
        // The version stays the same, so apt would otherwise do nothing.
        return "buildtools/package && " +
               as_root("apt-get install --reinstall ./build/packages/*.deb");
    }
    const std::string build = is_installed() ? "build" : shell_word(directory);
    std::string command = "meson setup --wipe " + build + " && ninja -C " + build;
    if (is_installed()) {
        const std::string install = "meson install -C build";
        struct stat status {};
        const bool is_roots = stat(directory.c_str(), &status) == 0 && status.st_uid == 0;
        command += " && " + (is_roots ? as_root(install) : install);
    }
    return command;
}

// The plugin's own messages are a cause and then a remedy.
Problem plugin_problem(const char* check, const std::string& message, const std::string& command) {
    const size_t split = message.rfind("; ");
    if (split == std::string::npos) {
        return {check, message, "build mlxq again", command};
    }
    return {check, message.substr(0, split), message.substr(split + 2), command};
}

Problem needs_rebuilding(const std::string& message) {
    Problem found = plugin_problem("plugin", message, rebuild_command());
    found.remedy += ", in the checkout";
    return found;
}

}  // namespace

void check_privileges(bool has_card, uint64_t needed, Checks& checks) {
    if (!has_capability(CAP_NET_RAW)) {
        checks.add(has_card ? Severity::error : Severity::note, problem::no_net_raw());
    } else if (!checks.found("net-raw")) {
        checks.pass("net-raw", "the process has CAP_NET_RAW");
    }
    if (!has_capability(CAP_NET_ADMIN)) {
        checks.add(has_card ? Severity::warning : Severity::note, problem::no_net_admin());
    } else {
        checks.pass("net-admin", "the process has CAP_NET_ADMIN");
    }
    check_locked_memory(has_card, needed, checks);
}

void check_plugin(bool has_providers, Checks& checks) {
    if (find_program("dpdk-testpmd").empty()) {
        return checks.add(Severity::error,
                          {"testpmd", "dpdk-testpmd is not on PATH, so the plugin was not tried",
                           "install it", as_root("apt-get install dpdk-dev")});
    }
    if (!has_providers) {
        return;  // Trying the plugin would only report the missing providers again.
    }
    try {
        const PluginFit fit = try_plugin();
        if (fit.verdict == PluginFit::Verdict::fits) {
            checks.pass("plugin", fit.message);
        } else if (fit.verdict == PluginFit::Verdict::refused) {
            checks.add(Severity::error, needs_rebuilding(fit.message));
        } else {
            checks.add(Severity::note,
                       plugin_problem("plugin", fit.message, own_command() + " plugin --help"));
        }
    } catch (const std::runtime_error& missing) {
        checks.add(Severity::error, needs_rebuilding(missing.what()));
    }
}

sysfs::Path find_program(const std::string& name) {
    const char* variable = std::getenv("PATH");
    std::istringstream directories(variable != nullptr ? variable : "/usr/local/bin:/usr/bin");
    for (std::string directory; std::getline(directories, directory, ':');) {
        std::error_code ignored;
        sysfs::Path path = absolute(sysfs::Path(directory) / name, ignored);
        if (access(path.c_str(), X_OK) == 0 && is_regular_file(path, ignored)) {
            return path;
        }
    }
    return {};
}

std::string own_command() {
    std::error_code ignored;
    return equivalent(find_program("mlxq"), own_path(), ignored) ? "mlxq" : shell_word(own_path());
}

}  // namespace mlxq::doctor
