#include "problems.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "privileges.h"

namespace mlxq {
namespace {

bool is_loaded(const std::string& module) {
    return sysfs::has("/sys/module/" + module);
}

// Loads all that are missing, so that one step is enough.
Problem not_loaded(const PciFunction& function, const std::string& module) {
    std::string command = "modprobe -a";
    for (const std::string& each : modules_for(function)) {
        command += is_loaded(each) ? "" : " " + each;
    }
    return {"modules", "the module " + module + " is not loaded", "load it", as_root(command)};
}

Problem wrongly_bound(const PciFunction& function) {
    const std::string wanted = function.family() + "_core";
    const std::string driver = function.driver();
    const std::string bind = as_root("dpdk-devbind.py --bind=" + wanted + " " + function.address());
    return {"binding", "it is bound to " + (driver.empty() ? "no driver" : driver),
            "bind it to " + wanted + ", which mlxq works beside, with the package dpdk",
            is_loaded(wanted) ? bind : as_root("modprobe " + wanted) + " && " + bind};
}

Problem no_rdma_device(const PciFunction& function) {
    if (const std::string module = function.family() + "_ib"; !is_loaded(module)) {
        return not_loaded(function, module);
    }
    if (const std::optional<PciFunction> owner = function.bond_owner()) {
        return problem::bonded(function, *owner);
    }
    const std::string device = "pci/" + function.address();
    Problem found{"rdma-device", "there is no RDMA device in " + function.path().string(),
                  "in a container, move it into this network namespace; elsewhere, have the "
                  "kernel's driver make it, which takes the card's links down",
                  as_root("devlink dev reload " + device)};
    if (!function.is_mlx4()) {
        const std::string setting = " name enable_rdma value true cmode driverinit";
        found.command =
            as_root("devlink dev param set " + device + setting) + " && " + found.command;
    }
    return found;
}

Problem no_node(const PciFunction& function) {
    const std::string node = function.device_node();
    std::string numbers = sysfs::read<std::string>(function.verbs_device() / "dev").value_or("");
    std::ranges::replace(numbers, ':', ' ');
    return {"device-node", node + " is missing",
            "in a container, pass it in with --device " + node + "; elsewhere, make it",
            as_root("mkdir -p /dev/infiniband") + " && " +
                as_root("mknod -m 666 " + node + " c " + numbers)};
}

// A device cgroup answers EPERM, and the node's own mode EACCES.
Problem node_denied(const std::string& node, int code) {
    const std::string cause = "cannot open " + node + ": " + std::strerror(code);
    if (code == EPERM) {
        return {"device-node", cause, "let the container or service use the device",
                "docker run --device " + node + " IMAGE"};
    }
    return {"device-access", cause, "give it the mode that udev normally does",
            as_root("chmod 666 " + node)};
}

// Root lacks a capability only where a container or a service manager has taken it away.
Problem lacking(const char* check, const std::string& cause,
                const std::vector<std::string>& names) {
    std::string for_docker;
    std::string for_setpriv;
    for (std::string name : names) {
        for_docker += " --cap-add " + name;
        std::ranges::transform(name, name.begin(), [](char c) { return std::tolower(c); });
        for_setpriv += (for_setpriv.empty() ? "+" : ",+") + name;
    }
    if (in_user_namespace()) {
        return {check, cause + " outside its user namespace",
                "use a container that has no user namespace",
                "sudo docker run --userns host" + for_docker + " IMAGE"};
    }
    if (geteuid() == 0) {
        return {check, cause, "grant it to the container or service",
                "docker run" + for_docker + " IMAGE"};
    }
    return {check, cause, "run the program with sudo, or from a shell that has it",
            "sudo setpriv --reuid=$(id -u) --regid=$(id -g) --init-groups --reset-env --inh-caps=" +
                for_setpriv + " --ambient-caps=" + for_setpriv + " bash"};
}

}  // namespace

std::string shell_word(const std::string& text) {
    const auto is_plain = [](unsigned char c) {
        return (c < 0x80 && std::isalnum(c) != 0) || std::strchr("_-+=.,:/@", c) != nullptr;
    };
    if (!text.empty() && std::ranges::all_of(text, is_plain)) {
        return text;
    }
    std::string word = "'";
    for (const char c : text) {
        word += c == '\'' ? "'\\''" : std::string(1, c);
    }
    return word + "'";
}

bool is_under_sudo() {
    const char* user = std::getenv("SUDO_UID");
    return geteuid() == 0 && user != nullptr && *user != '\0' && std::strcmp(user, "0") != 0;
}

std::string as_root(const std::string& command) {
    return geteuid() == 0 && !is_under_sudo() ? command : "sudo " + command;
}

std::string write_setting(const std::string& value, const sysfs::Path& file) {
    return "echo " + shell_word(value) + " | " + as_root("tee " + shell_word(file.string()));
}

std::string size_in_words(uint64_t bytes) {
    const bool small = bytes < 10 << 20 && bytes % (1 << 20) != 0;
    return small ? std::to_string(bytes >> 10) + " KiB" : std::to_string(bytes >> 20) + " MiB";
}

std::vector<std::string> modules_for(const PciFunction& function) {
    std::vector<std::string> modules{function.family() + "_ib", "ib_uverbs"};
    if (function.is_mlx4()) {
        modules.insert(modules.begin(), "mlx4_en");
    }
    return modules;
}

std::optional<Problem> find_obstacle(const PciFunction& function) {
    if (function.rdma_device().empty()) {
        const bool bound = function.driver() == function.family() + "_core";
        return bound ? no_rdma_device(function) : wrongly_bound(function);
    }
    if (function.verbs_device().empty()) {
        return is_loaded("ib_uverbs") ? problem::hidden(function.path() / "infiniband_verbs")
                                      : not_loaded(function, "ib_uverbs");
    }
    const sysfs::Path node = function.device_node();
    if (!sysfs::has(node)) {
        return no_node(function);
    }
    if (faccessat(AT_FDCWD, node.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
        const int code = errno;
        return node_denied(node, code);
    }
    return std::nullopt;
}

// In switchdev mode, which is a BlueField's default on its Arm side, the wire is the RDMA device's
// last port, and the others lead to the host and its VFs (mlx5_ib_vport_rep_load).
std::optional<Problem> reason_for_stock_driver(const PciFunction& function) {
    const std::string remedy = "only net/mlx5 drives it, by its PCI address";
    if (!function.model()->has_verbs_steering()) {
        return Problem{"stock-driver",
                       std::string("a ") + function.model()->name + " has no verbs steering",
                       remedy + ", in a DPDK that knows the card",
                       "dpdk-testpmd -a " + function.address() + " -- -i"};
    }
    if (function.has_several_vports()) {
        return Problem{
            "stock-driver", "it has representors or several RDMA ports, as in switchdev mode",
            remedy + "; for mlxq, use a VF, or leave that mode, which ends its offloads",
            as_root("devlink dev eswitch set pci/" + function.address() + " mode legacy")};
    }
    return std::nullopt;
}

namespace problem {

Problem no_such_device(const std::vector<PciFunction>& present) {
    std::string list;
    for (const PciFunction& function : present) {
        if (function.model() != nullptr) {
            list += (list.empty() ? "the ConnectX devices are " : ", ") + function.address();
        }
    }
    return {"device",
            "there is no such device; " +
                (list.empty() ? "there is no ConnectX here, but mlxq sim provides one" : list),
            "if it was unplugged or removed, have the kernel look again",
            write_setting("1", "/sys/bus/pci/rescan")};
}

Problem hidden(const sysfs::Path& path) {
    return {"sysfs", path.string() + " is missing",
            "a container needs an unmasked /sys, and the network namespace that has the device",
            "docker run --network host IMAGE"};
}

Problem no_provider(const std::string& cause) {
    return {"providers", cause, "install or upgrade rdma-core's providers",
            as_root("apt-get install ibverbs-providers")};
}

// libibverbs passes over a device without a word, if it cannot read one of these.
Problem not_listed(const PciFunction& function) {
    const sysfs::Path rdma = "/sys/class/infiniband" / function.rdma_device().filename();
    const sysfs::Path all_verbs = "/sys/class/infiniband_verbs";
    const sysfs::Path verbs = all_verbs / function.verbs_device().filename();
    for (const sysfs::Path& path : {rdma.parent_path(), rdma, rdma / "device",
                                    rdma / "device/modalias", all_verbs, all_verbs / "abi_version",
                                    verbs, verbs / "ibdev", verbs / "dev", verbs / "abi_version"}) {
        if (!sysfs::has(path)) {
            return hidden(path);
        }
    }
    return no_provider("rdma-core has no " + function.family() + " provider that takes the device");
}

Problem bonded(const PciFunction& function, const PciFunction& owner) {
    const std::string bond = function.bond();
    const unsigned second = function.address() == owner.address() ? 2 : 1;
    const std::string interface = function.interface_of(second);
    return {"bond",
            interface + " is bonded in " + bond + ", whose one RDMA port is that of " +
                owner.interface_of(1) + " at " + owner.address(),
            "give that one, or take the port out of the bond",
            as_root("ip link set dev " + shell_word(interface) + " nomaster")};
}

// From ConnectX-4 on, each of a card's ports is a function of its own. Only the firmware's
// setting counts them from 1.
Problem infiniband(const PciFunction& function, unsigned port) {
    const std::string number =
        std::to_string(function.is_mlx4() ? port : function.address().back() - '0' + 1);
    if (function.model()->is_vf) {
        return {"link-type", "the VF's port is set to InfiniBand",
                "on its host, set the card to Ethernet and reboot",
                as_root("mstconfig -d ADDRESS set LINK_TYPE_P1=ETH")};
    }
    return {"link-type", "port " + std::to_string(port - 1) + " is set to InfiniBand",
            "set it to Ethernet, with the package mstflint, and reboot",
            as_root("mstconfig -d " + function.address() + " set LINK_TYPE_P" + number + "=ETH")};
}

Problem no_interface(const PciFunction& function) {
    if (function.is_mlx4() && !is_loaded("mlx4_en")) {
        return not_loaded(function, "mlx4_en");
    }
    return {"interface",
            "no interface of " + (function.path() / "net").string() +
                " is visible, so the MTU and link cannot be changed",
            "move it into this network namespace, or share the host's",
            "docker run --network host IMAGE"};
}

Problem no_counters(const PciFunction& function, unsigned port) {
    return {"counters", function.missed_counter(port).string() + " is missing, so imissed stays 0",
            "a container sees it only in the host's network namespace",
            "docker run --network host IMAGE"};
}

// The value is the one that DPDK's mlx4 guide recommends for speed. The modules are loaded again
// even if only some could be removed.
Problem no_steering() {
    return {
        "steering", "the ConnectX-3 has flow steering off",
        "reload mlx4_core (for a VF, on its host), which takes its links down, and then run "
        "update-initramfs -u to keep the option; use -1 if flow rules are to match VLANs",
        write_setting("options mlx4_core log_num_mgm_entry_size=-7", "/etc/modprobe.d/mlxq.conf") +
            " && { " + as_root("modprobe -r mlx4_ib mlx4_en mlx4_core") + "; " +
            as_root("modprobe -a mlx4_en mlx4_ib") + "; }"};
}

Problem no_net_raw() {
    return lacking("net-raw", "queues need CAP_NET_RAW, which the process lacks",
                   {"NET_RAW", "IPC_LOCK"});
}

Problem no_net_admin() {
    return lacking("net-admin",
                   "changing the MTU, the link or a VF's filters needs CAP_NET_ADMIN, which the "
                   "process lacks",
                   {"NET_RAW", "IPC_LOCK", "NET_ADMIN"});
}

Problem little_locked_memory(uint64_t limit) {
    const std::string cause = "locked memory (ulimit -l) is limited to " + size_in_words(limit);
    if (geteuid() == 0) {
        return {"locked-memory", cause, "give the container or service CAP_IPC_LOCK, or no limit",
                "docker run --cap-add IPC_LOCK --ulimit memlock=-1 IMAGE"};
    }
    return {"locked-memory", cause, "get CAP_IPC_LOCK, or lift this shell's limit",
            "sudo prlimit --pid $$ --memlock=unlimited"};
}

std::optional<Problem> cause_of_errno(int code) {
    const std::optional<uint64_t> limit = locked_memory_limit();
    if (limit && (code == ENOMEM || (code == EPERM && *limit == 0))) {
        return little_locked_memory(*limit);
    }
    if (code == EPERM) {
        return no_net_raw();
    }
    return code == EPROTONOSUPPORT ? std::optional(no_steering()) : std::nullopt;
}

}  // namespace problem
}  // namespace mlxq
