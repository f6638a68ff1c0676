// What sysfs says of a PCI function and its interfaces.
#pragma once

#include <infiniband/verbs.h>

#include <span>

#include "models.h"
#include "sysfs.h"

namespace mlxq {

inline const sysfs::Path pci_devices = "/sys/bus/pci/devices";
inline const sysfs::Path interfaces = "/sys/class/net";

// Ports count from 1, as in verbs.
class PciFunction {
public:
    explicit PciFunction(const sysfs::Path& directory);

    // The function that an interface or an RDMA device belongs to, given its directory.
    static PciFunction beneath(const sysfs::Path& device) { return PciFunction(device / "device"); }

    const sysfs::Path& path() const { return path_; }
    const std::string& address() const { return address_; }
    bool is_mellanox() const;
    const Model* model() const { return model_; }  // Null unless it is a ConnectX.
    int numa_node() const { return sysfs::read<int>(path_ / "numa_node").value_or(-1); }
    bool has_vfs() const { return sysfs::read<int>(path_ / "sriov_numvfs") > 0; }
    std::string driver() const { return sysfs::link_name(path_ / "driver"); }

    // The rest is only for a ConnectX. A path or name is empty if there is no such thing.
    bool is_mlx4() const { return model_->family == Family::mlx4; }
    std::string family() const { return family_names[static_cast<size_t>(model_->family)]; }
    sysfs::Path rdma_device() const { return first_in("infiniband"); }
    sysfs::Path verbs_device() const;
    sysfs::Path device_node() const;
    sysfs::Path missed_counter(unsigned port) const;

    // Returns its device in a list from verbs, or null.
    ibv_device* among(std::span<ibv_device*> devices) const;

    unsigned port_count() const;
    unsigned port_of(const std::string& interface) const;
    std::string interface_of(unsigned port) const;
    bool is_infiniband(unsigned port) const;

    // In switchdev mode a function has its VFs' representors too, named like pf0vf1.
    bool is_representor(const std::string& interface) const;
    bool has_several_vports() const;

    // The kernel's bond that the first port is in, and the function that has its RDMA device.
    std::string bond() const;
    std::optional<PciFunction> bond_owner() const;

private:
    sysfs::Path first_in(const char* directory) const;
    sysfs::Path rdma_port(unsigned port) const;

    sysfs::Path path_;
    std::string address_;
    const Model* model_;
};

// In the order of their addresses.
std::vector<PciFunction> functions_in(const sysfs::Path& bus = pci_devices);

// There is none unless the interface is a ConnectX's own.
std::optional<PciFunction> function_of_interface(const std::string& name);

// Whether the text can name an interface, and so cannot lead out of a directory.
bool is_interface_name(const std::string& name);

// Its bonds, bridges and VLANs, at any depth. Each comes before those that are stacked on it.
std::vector<std::string> interfaces_above(const std::string& interface);

// The ConnectX interfaces beneath a bond, bridge, VLAN or netvsc interface, at any depth.
std::vector<std::string> ports_beneath(const std::string& interface);

// Whether the machine's default route leads through the interface, or one that is stacked on it.
bool carries_default_route(const std::string& interface);

}  // namespace mlxq
