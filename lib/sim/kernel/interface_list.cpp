#include "kernel/interface_list.h"

#include <sys/stat.h>

#include <filesystem>
#include <map>

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

constexpr const char* host_list = "/sys/class/net";

}  // namespace

bool is_interface_list(std::string_view path) {
    return path.substr(0, path.find_last_not_of('/') + 1) == host_list;
}

// Other processes may be doing this at the same time, so every step is safe to repeat.
std::string list_interfaces(const std::string& directory) {
    std::error_code error;
    std::map<fs::path, fs::path> targets;
    for (const std::string& root : {std::string(), directory}) {
        for (const fs::path& entry : fs::directory_iterator(root + host_list, error)) {
            // Some programs read the device's address out of the link.
            const fs::path target = fs::canonical(entry, error);
            if (!error) {
                targets[entry.filename()] = target;
            }
        }
    }
    // Each network namespace has a sysfs of its own.
    struct stat host {};
    stat(host_list, &host);
    const fs::path list = directory + "/interfaces." + std::to_string(host.st_dev);
    fs::create_directory(list, error);
    for (const fs::path& link : fs::directory_iterator(list, error)) {
        const auto wanted = targets.find(link.filename());
        if (wanted == targets.end() || wanted->second != fs::read_symlink(link, error)) {
            fs::remove(link, error);
        }
    }
    for (const auto& [name, target] : targets) {
        fs::create_symlink(target, list / name, error);
    }
    return fs::is_directory(list, error) ? list.string() : host_list;
}

}  // namespace mlxq::sim
