#include "doctor/names.h"

#include <fmt/core.h>

#include "doctor/host.h"

namespace mlxq::doctor {
namespace {

struct Named {
    PciFunction function;
    unsigned port = 0;  // 0 for all.
};

// Removes the spaces, punctuation and prefixes that come with a name pasted from another tool's
// output.
std::string tidied(std::string name) {
    name.erase(name.find_last_not_of(" \t\r\n:,") + 1);
    name.erase(0, name.find_first_not_of(" \t"));
    return name.starts_with("pci/") || name.starts_with("pci@") ? name.substr(4) : name;
}

// Returns the PCI address in the kernel's form, if the name is one.
std::optional<std::string> pci_address_in(const std::string& name) {
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned slot = 0;
    unsigned function = 0;
    char rest = 0;
    const std::string whole = std::ranges::count(name, ':') == 1 ? "0:" + name : name;
    if (std::sscanf(whole.c_str(), "%8x:%2x:%2x.%1x%c", &domain, &bus, &slot, &function, &rest) !=
        4) {
        return std::nullopt;
    }
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, slot, function);
}

std::vector<Named> look_up(const std::string& name) {
    if (const std::optional<std::string> address = pci_address_in(name)) {
        const PciFunction function(pci_devices / *address);
        return function.is_mellanox() ? std::vector<Named>{{function}} : std::vector<Named>();
    }
    std::vector<Named> found;
    for (const PciFunction& function : functions_in()) {
        if (function.model() != nullptr && !name.empty() &&
            function.rdma_device().filename() == name) {
            found.push_back({function});
        }
    }
    if (is_interface_name(name)) {
        for (const std::string& port :
             function_of_interface(name) ? std::vector{name} : ports_beneath(name)) {
            const PciFunction function = PciFunction::beneath(interfaces / port);
            if (!function.is_representor(port)) {
                found.push_back({function, function.port_of(port)});
            }
        }
    }
    return found;
}

Problem unknown_name(const std::string& name) {
    const std::optional<std::string> address = pci_address_in(name);
    Problem missing = problem::no_such_device(functions_in());
    if (address && !sysfs::has(pci_devices / *address)) {
        missing.cause = *address + ": " + missing.cause;
        return missing;
    }
    const bool exists = address || (is_interface_name(name) && sysfs::has(interfaces / name));
    const char* cause = function_of_interface(name) ? " is a representor, which needs net/mlx5"
                        : exists                    ? " is not a Mellanox device"
                                 : " is no PCI address, interface or RDMA device here";
    return {"device", shell_word(name) + cause, "give one such as 3b:00.0, or none to see them all",
            own_command() + " doctor"};
}

// A card also has bridges and controllers, which are no network ports.
bool is_network_device(const PciFunction& function) {
    constexpr unsigned network = 0x02;
    constexpr unsigned infiniband_bus = 0x0c06;
    const unsigned kind = sysfs::read<unsigned>(function.path() / "class").value_or(0);
    return function.model() != nullptr ||
           (function.is_mellanox() && (kind >> 16 == network || kind >> 8 == infiniband_bus));
}

// EAL finds devices on the PCI bus only.
void check_none_hidden(Checks& checks) {
    for (const sysfs::Path& rdma : sysfs::list("/sys/class/infiniband")) {
        const PciFunction function = PciFunction::beneath(rdma);
        const sysfs::Path listed = pci_devices / function.address();
        if (function.model() != nullptr && !sysfs::has(listed)) {
            checks.add(Severity::error, problem::hidden(listed), function.address());
        }
    }
}

// The first port of a bond stands for both.
void select(const Named& named, std::vector<Device>& devices) {
    const PciFunction& function = named.function;
    auto device = std::ranges::find(devices, function.address(),
                                    [](const Device& each) { return each.function.address(); });
    if (device == devices.end()) {
        device = devices.insert(device, {.function = function});
    }
    if (function.model() == nullptr) {
        return;
    }
    for (unsigned port = 1; port <= function.port_count(); ++port) {
        if (named.port == 0 || std::min(named.port, function.port_count()) == port) {
            device->named_ports.insert(port);
        }
    }
    if (const auto owner = function.bond_owner(); owner && function.rdma_device().empty()) {
        select({*owner}, devices);
    }
}

}  // namespace

std::vector<Device> find_devices(const std::vector<std::string>& names, Checks& checks) {
    std::vector<Device> devices;
    for (const std::string& typed : names) {
        const std::string name = tidied(typed);
        const std::vector<Named> found = look_up(name);
        if (found.empty()) {
            checks.add(Severity::error, unknown_name(name));
        }
        for (const Named& named : found) {
            select(named, devices);
        }
    }
    if (devices.empty()) {
        check_none_hidden(checks);
        for (const PciFunction& function : functions_in()) {
            if (is_network_device(function)) {
                devices.push_back({.function = function});
            }
        }
    }
    return devices;
}

}  // namespace mlxq::doctor
