// What can be wrong with a machine's set-up, and what fixes it. The driver's errors and the
// findings of `mlxq doctor` both come from here.
#pragma once

#include "pci_function.h"

namespace mlxq {

struct Problem {
    const char* check;  // Its kind, for programs.
    std::string cause;
    std::string remedy;
    std::string command;  // For a shell.

    std::string line() const { return cause + "; " + remedy + ": " + command; }
};

// As one word for a shell.
std::string shell_word(const std::string& text);

// Whether sudo made this process root's, for a user whose shell is not.
bool is_under_sudo();

// With sudo, unless the user's shell is root's.
std::string as_root(const std::string& command);

// The command that writes a setting to a file of root's.
std::string write_setting(const std::string& value, const sysfs::Path& file);

// Such as "64 KiB".
std::string size_in_words(uint64_t bytes);

// The first thing, from its binding to its device node, that keeps verbs from opening a ConnectX.
std::optional<Problem> find_obstacle(const PciFunction& function);

// Why a ConnectX is left to net/mlx5, if mlxq cannot be sure to serve it.
std::optional<Problem> reason_for_stock_driver(const PciFunction& function);

// A ConnectX-3 can only if mlx4_core was loaded with the option for it.
inline bool can_steer(const Model& model, const ibv_device_attr& card) {
    return model.family != Family::mlx4 ||
           (card.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING) != 0;
}

// The modules that a ConnectX needs.
std::vector<std::string> modules_for(const PciFunction& function);

namespace problem {

Problem no_such_device(const std::vector<PciFunction>& present);
Problem hidden(const sysfs::Path& path);
Problem no_provider(const std::string& cause);
Problem not_listed(const PciFunction& function);  // By verbs, although there is no obstacle.
Problem bonded(const PciFunction& function, const PciFunction& owner);
Problem infiniband(const PciFunction& function, unsigned port);
Problem no_interface(const PciFunction& function);
Problem no_counters(const PciFunction& function, unsigned port);
Problem no_steering();
Problem no_net_raw();
Problem no_net_admin();
Problem little_locked_memory(uint64_t limit);

// Why the kernel may have refused a verbs call with this errno, if the set-up explains it.
std::optional<Problem> cause_of_errno(int code);

}  // namespace problem
}  // namespace mlxq
