#include "selftest/ports.h"

#include <fmt/core.h>

#include "commands.h"
#include "doctor/names.h"
#include "doctor/use.h"

namespace mlxq::selftest {
namespace {

// The doctor lets a bond's first port stand for its second, but the self-test needs the very port
// that has the cable.
void refuse_bonded(const PciFunction& function, const std::string& name) {
    if (function.model() == nullptr ||
        (!function.rdma_device().empty() && name == function.interface_of(1))) {
        return;
    }
    if (std::optional<Problem> bond = doctor::port_lost_to_bond(function)) {
        bond->remedy = "to test it, take it out of the bond";
        throw std::runtime_error(bond->line());
    }
}

std::vector<NamedPort> ports_named(const std::string& name) {
    doctor::Checks checks;
    const std::vector<doctor::Device> devices = doctor::find_devices({name}, checks);
    if (checks.count(doctor::Severity::error) != 0) {
        throw UsageError(checks.findings().front().problem.cause + "; mlxq doctor lists the ports");
    }
    std::vector<NamedPort> ports;
    for (const doctor::Device& device : devices) {
        if (const auto reason = device.function.model() != nullptr
                                    ? reason_for_stock_driver(device.function)
                                    : std::nullopt) {
            throw UsageError(name + ": " + reason->line());
        }
        refuse_bonded(device.function, name);
        for (const unsigned number : device.named_ports) {
            ports.push_back({device.function, number, device.function.interface_of(number)});
            if (ports.back().interface.empty()) {
                throw std::runtime_error(
                    fmt::format("{0} has no interface here; mlxq doctor {0} says why",
                                device.function.address()));
            }
        }
    }
    if (ports.empty()) {
        throw UsageError(name + " is not a ConnectX port; mlxq doctor lists the ports");
    }
    return ports;
}

std::string first_line(const sysfs::Path& file) {
    std::string line;
    return std::getline(std::ifstream(file), line) ? line : "unknown";
}

}  // namespace

Facts NamedPort::facts() const {
    const sysfs::Path& pci = function.path();
    const sysfs::Path rdma = function.rdma_device();
    return {
        {"interface", interface},
        {"address", function.address()},
        {"port", std::to_string(number - 1)},
        {"card", function.model()->name},
        {"pci_id", fmt::format("{:04x}:{:04x}", mellanox, function.model()->id)},
        {"board", rdma.empty() ? "unknown" : first_line(rdma / "board_id")},
        {"firmware", rdma.empty() ? "unknown" : first_line(rdma / "fw_ver")},
        {"pcie",
         first_line(pci / "current_link_speed") + " x" + first_line(pci / "current_link_width")},
        {"numa_node", std::to_string(function.numa_node())},
        {"mtu", first_line(interfaces / interface / "mtu")},
    };
}

std::string NamedPort::sign_of_use() const {
    return doctor::sign_of_use(function, interface);
}

PortPair find_ports(const std::string& first, const std::string& second) {
    const std::vector<NamedPort> a = ports_named(first);
    const std::vector<NamedPort> b = ports_named(second);
    // A ConnectX-3's PCI address, given twice, means its two ports.
    if (a.size() == 2 && b.size() == 2 && a[0].interface == b[0].interface &&
        a[0].function.address() == a[1].function.address()) {
        return {a[0], a[1]};
    }
    for (const auto& [name, ports] : {std::pair(first, a), std::pair(second, b)}) {
        if (ports.size() != 1) {
            throw UsageError(fmt::format("{} has several ports; name one, such as {} or {}", name,
                                         ports[0].interface, ports[1].interface));
        }
    }
    if (a[0].interface == b[0].interface) {
        throw UsageError(
            fmt::format("{} and {} are one port; name both ends of the cable", first, second));
    }
    return {a[0], b[0]};
}

}  // namespace mlxq::selftest
