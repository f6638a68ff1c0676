#include "discovery.h"

#include <net/if.h>

#include <algorithm>
#include <iterator>
#include <span>

#include "sysfs.h"

namespace mlxq {
namespace {

sysfs::Path function_of(const ibv_device& device) {
    return sysfs::Path(device.ibdev_path) / "device";
}

// The first device whose PCI function is `wanted`, or none.
template <typename Condition>
Location find_device(Condition wanted) {
    int count = 0;
    Location found;
    if (ibv_device** list = ibv_get_device_list(&count)) {
        found.list.reset(list, Destroy());
        for (ibv_device* device : std::span(list, count)) {
            if (found.device == nullptr && wanted(function_of(*device))) {
                found.device = device;
                found.socket = sysfs::read<int>(function_of(*device) / "numa_node").value_or(-1);
                found.has_vfs = sysfs::read<int>(function_of(*device) / "sriov_numvfs") > 0;
            }
        }
    }
    return found;
}

[[noreturn]] void explain_absence(const sysfs::Path& function, const Model& model) {
    const char* family = model.family == Family::mlx4 ? "mlx4" : "mlx5";
    const std::string driver = sysfs::link_name(function / "driver");
    if (driver != std::string(family) + "_core") {
        throw Error(ENODEV, "it is bound to %s; bind it to %s_core, which mlxq works beside",
                    driver.empty() ? "no driver" : driver.c_str(), family);
    }
    if (sysfs::list(function / "infiniband").empty()) {
        throw Error(ENODEV,
                    "it has no RDMA device; run modprobe %s_ib or, if it is the second port of a "
                    "bond, give the first",
                    family);
    }
    const std::vector<sysfs::Path> nodes = sysfs::list(function / "infiniband_verbs");
    if (nodes.empty()) {
        throw Error(ENODEV, "it has no verbs device; run modprobe ib_uverbs");
    }
    const sysfs::Path node = "/dev/infiniband" / nodes.front().filename();
    if (!sysfs::has(node)) {
        throw Error(ENODEV, "%s is missing; in a container, pass that device in", node.c_str());
    }
    throw Error(ENODEV, "rdma-core has no %s provider; install ibverbs-providers", family);
}

// In switchdev mode the function has its VFs' representors too, named like pf0vf1.
bool is_representor(const sysfs::Path& interface) {
    const std::string name = sysfs::read<std::string>(interface / "phys_port_name").value_or("p0");
    return name.size() < 2 || name[0] != 'p' || std::isdigit(name[1]) == 0;
}

unsigned port_of(const sysfs::Path& interface) {
    return sysfs::read<unsigned>(interface / "dev_port").value_or(0) + 1;
}

std::string interface_of(const Location& location) {
    for (const sysfs::Path& interface : sysfs::list(function_of(*location.device) / "net")) {
        if (location.model->family == Family::mlx4 ? port_of(interface) == location.port
                                                   : !is_representor(interface)) {
            return interface.filename();
        }
    }
    return {};
}

}  // namespace

const Model* model_of(const sysfs::Path& function) {
    return sysfs::read<unsigned>(function / "vendor") == mellanox
               ? find_model(sysfs::read<unsigned>(function / "device").value_or(0))
               : nullptr;
}

std::vector<Location> locate_function(const std::string& address, const Model& model) {
    Location location = find_device([&](const sysfs::Path& function) {
        std::ifstream uevent(function / "uevent");
        using Words = std::istream_iterator<std::string>;
        return std::find(Words(uevent), Words(), "PCI_SLOT_NAME=" + address) != Words();
    });
    if (location.device == nullptr) {
        explain_absence(sysfs::Path(rte_pci_get_sysfs_path()) / address, model);
    }
    location.model = &model;
    const bool two_ports = model.family == Family::mlx4 &&
                           sysfs::has(sysfs::Path(location.device->ibdev_path) / "ports/2");
    std::vector<Location> ports;
    for (location.port = 1; location.port <= (two_ports ? 2 : 1); ++location.port) {
        location.interface = interface_of(location);
        ports.push_back(location);
    }
    return ports;
}

Location locate_interface(const std::string& name) {
    if (name.empty()) {
        throw Error(EINVAL, "name the port's interface, as in --vdev net_mlxq0,iface=NAME");
    }
    if (name.size() >= IF_NAMESIZE || name.find('/') != name.npos ||
        if_nametoindex(name.c_str()) == 0) {
        throw Error(ENODEV, "there is no interface '%.40s'; give iface=NAME, as ip link shows it",
                    name.c_str());
    }
    Location location = find_device(
        [&](const sysfs::Path& function) { return sysfs::has(function / "net" / name); });
    const sysfs::Path function = location.device != nullptr
                                     ? function_of(*location.device)
                                     : sysfs::Path("/sys/class/net") / name / "device";
    location.model = model_of(function);
    if (location.model == nullptr) {
        throw Error(ENODEV, "the interface %s is not a ConnectX port; give one that is",
                    name.c_str());
    }
    if (location.device == nullptr) {
        explain_absence(function, *location.model);
    }
    if (location.model->family == Family::mlx4) {
        location.port = port_of(function / "net" / name);
    } else if (is_representor(function / "net" / name)) {
        throw Error(ENOTSUP, "%s is a representor; use net/mlx5 for those", name.c_str());
    }
    location.interface = name;
    return location;
}

}  // namespace mlxq
