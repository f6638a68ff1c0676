#include "pci_function.h"

#include <net/if.h>

#include <iterator>
#include <set>
#include <sstream>

namespace mlxq {
namespace {

// Follows the links such as lower_eth0 or upper_bond0 in the interface's directory, to any depth.
std::vector<std::string> stacked(const std::string& interface, const std::string& direction) {
    std::vector<std::string> names;
    for (const sysfs::Path& entry : sysfs::list(interfaces / interface)) {
        if (const std::string link = entry.filename(); link.starts_with(direction)) {
            names.push_back(link.substr(direction.size()));
            std::ranges::move(stacked(names.back(), direction), std::back_inserter(names));
        }
    }
    return names;
}

// The interfaces of the routes in one of /proc's tables whose prefix has no length.
std::set<std::string> default_routes(const char* table, size_t name_column, size_t mask_column) {
    std::set<std::string> names;
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
        std::istringstream stream(line);
        const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
        if (words.size() > std::max(name_column, mask_column) &&
            words[mask_column].find_first_not_of('0') == std::string::npos) {
            names.insert(words[name_column]);
        }
    }
    return names;
}

}  // namespace

PciFunction::PciFunction(const sysfs::Path& directory) : path_(directory) {
    std::error_code ignored;
    address_ = canonical(directory, ignored).filename();
    model_ =
        is_mellanox() ? find_model(sysfs::read<unsigned>(path_ / "device").value_or(0)) : nullptr;
    if (model_ != nullptr && sysfs::has(pci_devices / address_)) {
        path_ = pci_devices / address_;  // As messages should name it.
    }
}

bool PciFunction::is_mellanox() const {
    return sysfs::read<unsigned>(path_ / "vendor") == mellanox;
}

sysfs::Path PciFunction::first_in(const char* directory) const {
    const std::vector<sysfs::Path> entries = sysfs::list(path_ / directory);
    return entries.empty() ? sysfs::Path() : entries.front();
}

// libibverbs finds the uverbs device in its class, so it need not show beneath the PCI function.
sysfs::Path PciFunction::verbs_device() const {
    const std::string name = rdma_device().filename();
    for (const sysfs::Path& verbs : sysfs::list("/sys/class/infiniband_verbs")) {
        if (sysfs::read<std::string>(verbs / "ibdev") == name) {
            return verbs;
        }
    }
    return first_in("infiniband_verbs");
}

sysfs::Path PciFunction::device_node() const {
    return "/dev/infiniband" / verbs_device().filename();
}

sysfs::Path PciFunction::rdma_port(unsigned port) const {
    return "/sys/class/infiniband" / rdma_device().filename() / "ports" / std::to_string(port);
}

sysfs::Path PciFunction::missed_counter(unsigned port) const {
    return rdma_port(port) / "hw_counters/out_of_buffer";
}

ibv_device* PciFunction::among(std::span<ibv_device*> devices) const {
    const std::string name = rdma_device().filename();
    const auto found = std::ranges::find_if(devices, [&](const ibv_device* each) {
        return name == each->name || beneath(each->ibdev_path).address() == address_;
    });
    return found != devices.end() ? *found : nullptr;
}

// The RDMA device of a bonded ConnectX-3 has one port for both.
unsigned PciFunction::port_count() const {
    const bool has_second =
        rdma_device().empty() ? !interface_of(2).empty() : sysfs::has(rdma_device() / "ports/2");
    return is_mlx4() && has_second ? 2 : 1;
}

unsigned PciFunction::port_of(const std::string& interface) const {
    const sysfs::Path file = path_ / "net" / interface / "dev_port";
    return is_mlx4() ? sysfs::read<unsigned>(file).value_or(0) + 1 : 1;
}

std::string PciFunction::interface_of(unsigned port) const {
    for (const sysfs::Path& interface : sysfs::list(path_ / "net")) {
        if (port_of(interface.filename()) == port && !is_representor(interface.filename())) {
            return interface.filename();
        }
    }
    return {};
}

bool PciFunction::is_infiniband(unsigned port) const {
    return sysfs::read<std::string>(rdma_port(port) / "link_layer") == "InfiniBand";
}

// In switchdev mode each vport has a port of the RDMA device, and most have a representor.
bool PciFunction::has_several_vports() const {
    return !is_mlx4() &&
           ((!rdma_device().empty() && sysfs::has(rdma_device() / "ports/2")) ||
            std::ranges::any_of(sysfs::list(path_ / "net"), [&](const sysfs::Path& each) {
                return is_representor(each.filename());
            }));
}

std::string PciFunction::bond() const {
    const sysfs::Path interface = path_ / "net" / interface_of(1);
    return sysfs::has(interface / "bonding_slave") ? sysfs::link_name(interface / "master") : "";
}

std::optional<PciFunction> PciFunction::bond_owner() const {
    const auto card = [](const std::string& address) {
        return address.substr(0, address.find('.'));
    };
    const std::string name = bond();
    for (const std::string& member :
         name.empty() ? std::vector<std::string>() : ports_beneath(name)) {
        PciFunction other = beneath(interfaces / member);
        if (card(other.address()) == card(address_) && !other.rdma_device().empty()) {
            return other;
        }
    }
    return std::nullopt;
}

std::vector<PciFunction> functions_in(const sysfs::Path& bus) {
    const std::vector<sysfs::Path> directories = sysfs::list(bus);
    return {directories.begin(), directories.end()};
}

std::optional<PciFunction> function_of_interface(const std::string& name) {
    if (!is_interface_name(name)) {
        return std::nullopt;
    }
    PciFunction function = PciFunction::beneath(interfaces / name);
    return function.model() != nullptr ? std::optional(std::move(function)) : std::nullopt;
}

bool is_interface_name(const std::string& name) {
    return !name.empty() && name.size() < IF_NAMESIZE && name.find('/') == name.npos &&
           name != "." && name != "..";
}

bool PciFunction::is_representor(const std::string& interface) const {
    const sysfs::Path file = path_ / "net" / interface / "phys_port_name";
    const std::string name = sysfs::read<std::string>(file).value_or("p0");
    return !is_mlx4() && (name.size() < 2 || name[0] != 'p' || std::isdigit(name[1]) == 0);
}

std::vector<std::string> interfaces_above(const std::string& interface) {
    return stacked(interface, "upper_");
}

std::vector<std::string> ports_beneath(const std::string& interface) {
    const std::vector<std::string> lower = stacked(interface, "lower_");
    std::vector<std::string> ports;
    for (const std::string& name : std::set(lower.begin(), lower.end())) {
        if (function_of_interface(name)) {
            ports.push_back(name);
        }
    }
    return ports;
}

bool carries_default_route(const std::string& interface) {
    std::set<std::string> routed = default_routes("/proc/net/route", 0, 7);
    routed.merge(default_routes("/proc/net/ipv6_route", 9, 1));
    std::vector<std::string> names = interfaces_above(interface);
    names.push_back(interface);
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return routed.contains(name); });
}

}  // namespace mlxq
