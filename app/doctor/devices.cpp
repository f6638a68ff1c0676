#include "doctor/devices.h"

#include <fmt/format.h>
#include <net/if.h>

#include "doctor/trial.h"
#include "doctor/use.h"
#include "host/privileges.h"

namespace mlxq::doctor {
namespace {

// A VF has no PCIe link of its own, and reports "Unknown" or a width of 0 or 255, so its PF's link
// is read.
std::optional<PcieLink> read_pcie(const PciFunction& function, const std::string& which) {
    const sysfs::Path parent = function.path() / "physfn";
    const sysfs::Path directory = sysfs::has(parent) ? parent : function.path();
    const auto speed = sysfs::read<double>(directory / (which + "_link_speed"));
    const unsigned width = sysfs::read<unsigned>(directory / (which + "_link_width")).value_or(0);
    return speed && width >= 1 && width <= 32 ? std::optional(PcieLink{*speed, width})
                                              : std::nullopt;
}

// The link's rate after line coding, and before the cost of PCIe packet headers.
double gigabits_of(const PcieLink& link) {
    return link.gigatransfers * link.width * (link.gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130);
}

Port read_port(const PciFunction& function, unsigned number) {
    Port port{.number = number, .interface = function.interface_of(number)};
    if (function.is_infiniband(number)) {
        port.link = "infiniband";
    } else if (!port.interface.empty()) {
        const sysfs::Path net = function.path() / "net" / port.interface;
        const bool enabled = (sysfs::read<unsigned>(net / "flags").value_or(IFF_UP) & IFF_UP) != 0;
        const bool up = enabled && sysfs::read<int>(net / "carrier") == 1;
        port.link = up ? "up" : enabled ? "down" : "disabled";
        port.mac = sysfs::read<std::string>(net / "address").value_or("");
        port.mtu = sysfs::read<unsigned>(net / "mtu");
        port.has_default_route = carries_default_route(port.interface);
        port.sign_of_use = sign_of_use(function, port.interface);
        if (const int speed = sysfs::read<int>(net / "speed").value_or(0); up && speed > 0) {
            port.megabits = speed;
        }
    }
    return port;
}

class DeviceChecks {
public:
    DeviceChecks(Device& device, Checks& checks)
        : device_(device), function_(device.function), checks_(checks) {}

    void run(bool has_providers) {
        device_.pcie = read_pcie(function_, "current");
        device_.best_pcie = read_pcie(function_, "max");
        if (function_.model() == nullptr) {
            return add(Severity::warning, {"model", "mlxq does not know this device",
                                           "it drives ConnectX-3 and later; see what this one is",
                                           "lspci -nn -s " + function_.address()});
        }
        if (const sysfs::Path rdma = function_.rdma_device(); !rdma.empty()) {
            device_.firmware = sysfs::read<std::string>(rdma / "fw_ver").value_or("");
        }
        for (unsigned number = 1; number <= function_.port_count(); ++number) {
            device_.ports.push_back(read_port(function_, number));
        }
        if (const std::optional<Problem> reason = reason_for_stock_driver(function_)) {
            device_.is_left_to_stock = true;
            return add(Severity::warning, *reason);
        }
        check_way_in(has_providers);
        check_scan();
        for (const Port& port : device_.ports) {
            if (device_.named_ports.empty() || device_.named_ports.contains(port.number)) {
                check_port(port);
            }
        }
        check_pcie();
    }

private:
    void add(Severity severity, const Problem& problem) {
        checks_.add(severity, problem, function_.address());
    }

    // Sysfs comes first, because asking verbs can make the kernel load a module.
    void check_way_in(bool has_providers) {
        if (const std::optional<Problem> obstacle = find_obstacle(function_)) {
            const std::string_view check = obstacle->check;
            add(check == "bond" ? Severity::warning : Severity::error, *obstacle);
            device_.can_start = check == "device-access";
        } else if (has_providers) {
            try_device(device_, checks_);
        }
        // A VF's steering mode is set on its host, so this module parameter says nothing about it.
        const sysfs::Path steering = "/sys/module/mlx4_core/parameters/log_num_mgm_entry_size";
        if (!device_.was_tried && function_.is_mlx4() && !function_.model()->is_vf &&
            sysfs::read<int>(steering) > 0) {
            add(Severity::error, problem::no_steering());
            device_.can_start = false;
        }
    }

    // EAL passes over a device if it cannot read one of these.
    void check_scan() {
        for (const char* file :
             {"class", "driver", "resource", "subsystem_device", "subsystem_vendor"}) {
            if (device_.can_start && !sysfs::has(function_.path() / file)) {
                add(Severity::error, problem::hidden(function_.path() / file));
                device_.can_start = false;
            }
        }
    }

    void check_port(const Port& port) {
        const bool has_rdma = !function_.rdma_device().empty();
        if (port.link == "infiniband") {
            return add(Severity::error, problem::infiniband(function_, port.number));
        }
        if (device_.was_tried && !function_.is_mlx4() &&
            !sysfs::has(function_.missed_counter(port.number))) {
            add(Severity::warning, problem::no_counters(function_, port.number));
        }
        if (!port.interface.empty()) {
            check_link(port);
            check_sharing(port);
        } else if (has_rdma) {
            // Without mlx4_en nothing brings the port up.
            const Problem found = problem::no_interface(function_);
            const bool fatal = std::string_view(found.check) == "modules";
            add(fatal ? Severity::error : Severity::warning, found);
            device_.can_start = device_.can_start && !fatal;
        }
    }

    void check_link(const Port& port) {
        const std::string name = shell_word(port.interface);
        if (port.link == "disabled") {
            add(has_capability(CAP_NET_ADMIN) ? Severity::note : Severity::error,
                {"disabled",
                 port.interface + " is down, and a port needs CAP_NET_ADMIN to raise it",
                 "bring it up", as_root("ip link set dev " + name + " up")});
        } else if (port.link == "down" && device_.can_start) {
            add(Severity::warning,
                {"link", port.interface + " has no link",
                 "check the cable and the far end; then see what the port has detected",
                 as_root("ethtool " + name)});
        }
    }

    void check_sharing(const Port& port) {
        const std::string cause =
            port.interface + " " + port.sign_of_use +
            ", and a started port takes the kernel's traffic, a login's included";
        const std::string remedy =
            "use another port, or isolate this one (testpmd's --flow-isolate-all); ";
        if (port.has_default_route) {
            add(Severity::warning,
                {"default-route", cause, remedy + "the route is", "ip route show default"});
        } else if (!port.sign_of_use.empty()) {
            add(Severity::warning, {"in-use", cause, remedy + "see what uses it",
                                    "ip -details address show dev " + shell_word(port.interface)});
        }
        check_netvsc(port);
        // From ConnectX-4 on, each port is its own PCI function, which reports the bond itself.
        if (const auto bond = port_lost_to_bond(function_); bond && function_.is_mlx4()) {
            add(Severity::warning, *bond);
        }
    }

    // Taking the interface with the default route could cut off a virtual machine that has no
    // console to undo it from.
    void check_netvsc(const Port& port) {
        const sysfs::Path master = function_.path() / "net" / port.interface / "master";
        if (sysfs::link_name(master / "device/driver") != "hv_netvsc") {
            return;
        }
        Problem found{"netvsc",
                      port.interface + " is a VF on Hyper-V or Azure, and alone misses traffic",
                      "give the machine another interface for DPDK, as the kernel would lose this "
                      "one to DPDK's netvsc driver, and with it this route",
                      "ip route show default"};
        if (!port.has_default_route) {
            found.remedy =
                "bind the synthetic device for DPDK's netvsc driver; the kernel loses that "
                "interface, and any login through it, until a reboot";
            found.command =
                as_root("driverctl -b vmbus --nosave set-override " +
                        shell_word(sysfs::link_name(master / "device")) + " uio_hv_generic");
        }
        add(Severity::warning, found);
    }

    void check_pcie() {
        if (!device_.pcie || !device_.best_pcie) {
            return;
        }
        const PcieLink& now = *device_.pcie;
        const PcieLink& best = *device_.best_pcie;
        const auto starved = [&](const Port& port) {
            return port.megabits.value_or(0) > gigabits_of(now) * 1000;
        };
        if (gigabits_of(now) < gigabits_of(best)) {
            add(std::ranges::any_of(device_.ports, starved) ? Severity::warning : Severity::note,
                {"pcie",
                 fmt::format("PCIe runs at {:g} GT/s x{}, or {:.0f} Gb/s, and the card can do {:g} "
                             "GT/s x{}",
                             now.gigatransfers, now.width, gigabits_of(now), best.gigatransfers,
                             best.width),
                 "move it to a slot that can; these are the machine's",
                 as_root("dmidecode --type slot")});
        }
    }

    Device& device_;
    const PciFunction& function_;
    Checks& checks_;
};

void note_what_passed(const std::vector<Device>& devices, Checks& checks) {
    std::set<std::string> modules;
    std::vector<std::string> nodes;
    bool has_connectx3 = false;
    for (const Device& device : devices) {
        if (device.was_tried) {
            std::ranges::copy(modules_for(device.function), std::inserter(modules, modules.end()));
            nodes.push_back(device.function.verbs_device().filename());
            has_connectx3 = has_connectx3 || device.function.is_mlx4();
        }
    }
    if (!modules.empty() && !checks.found("modules")) {
        checks.pass("modules", fmt::format("{} are loaded", fmt::join(modules, ", ")));
    }
    if (!nodes.empty()) {
        checks.pass("device-node",
                    fmt::format("opened {} in /dev/infiniband", fmt::join(nodes, ", ")));
    }
    if (has_connectx3 && !checks.found("steering")) {
        checks.pass("steering", "the ConnectX-3 has flow steering on");
    }
    if (!checks.found("providers")) {
        checks.pass("providers", "libmlx4 and libmlx5 are installed");
    }
}

}  // namespace

void examine_devices(std::vector<Device>& devices, bool has_providers, Checks& checks) {
    for (Device& device : devices) {
        DeviceChecks(device, checks).run(has_providers);
    }
    note_what_passed(devices, checks);
}

}  // namespace mlxq::doctor
