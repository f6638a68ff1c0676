#include "discovery.h"

#include <net/if.h>

namespace mlxq {
namespace {

// Diagnosis only explains why verbs has no such device. It never vetoes one.
Location locate(const PciFunction& function) {
    Location found{.function = function};
    int count = 0;
    if (ibv_device** list = ibv_get_device_list(&count)) {
        found.list.reset(list, Destroy());
        found.device = function.among({list, static_cast<size_t>(count)});
    }
    if (found.device == nullptr) {
        refuse(find_obstacle(function).value_or(problem::not_listed(function)));
    }
    return found;
}

[[noreturn]] void refuse_interface(const std::string& name) {
    if (is_interface_name(name)) {
        if (const std::vector<std::string> ports = ports_beneath(name); !ports.empty()) {
            throw Error(ENODEV, "%s lies on top of a ConnectX port; give iface=%s", name.c_str(),
                        ports.front().c_str());
        }
        if (if_nametoindex(name.c_str()) != 0) {
            throw Error(ENODEV,
                        "the interface %s is not a ConnectX port, as /sys/class/net shows it; give "
                        "one that mlxq doctor lists",
                        name.c_str());
        }
    }
    throw Error(ENODEV, "there is no interface '%.40s'; give iface=NAME, as ip link shows it",
                name.c_str());
}

}  // namespace

void refuse(const Problem& found) {
    const bool denied = std::string_view(found.check) == "device-access";
    throw Error(denied ? EACCES : ENODEV, "%s", found.line().c_str());
}

PciFunction function_at(const rte_pci_addr& address) {
    char name[PCI_PRI_STR_SIZE];
    rte_pci_device_name(&address, name, sizeof name);
    PciFunction function(sysfs::Path(rte_pci_get_sysfs_path()) / name);
    if (function.model() == nullptr) {
        refuse(problem::no_such_device(functions_in(rte_pci_get_sysfs_path())));
    }
    return function;
}

std::vector<Location> locate_function(const PciFunction& function) {
    Location location = locate(function);
    std::vector<Location> ports;
    for (location.port = 1; location.port <= function.port_count(); ++location.port) {
        location.interface = function.interface_of(location.port);
        ports.push_back(location);
    }
    return ports;
}

Location locate_interface(const std::string& name) {
    if (name.empty()) {
        throw Error(EINVAL, "name the port's interface, as in --vdev net_mlxq0,iface=NAME");
    }
    const std::optional<PciFunction> function = function_of_interface(name);
    if (!function) {
        refuse_interface(name);
    }
    if (function->is_representor(name)) {
        throw Error(ENOTSUP, "%s is a representor; use net/mlx5 for those", name.c_str());
    }
    if (const std::optional<Problem> reason = reason_for_stock_driver(*function)) {
        throw Error(ENOTSUP, "%s", reason->line().c_str());
    }
    Location location = locate(*function);
    location.port = function->port_of(name);
    location.interface = name;
    if (location.port > function->port_count() && !function->bond().empty()) {
        refuse(problem::bonded(*function, *function));
    }
    return location;
}

}  // namespace mlxq
