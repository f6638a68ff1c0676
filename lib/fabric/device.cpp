#include "device.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <net/if.h>
#include <rte_ethdev.h>
#include <rte_pci.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "host/file_descriptor.h"
#include "host/problems.h"
#include "object.h"

namespace mlxq::fabric {
namespace {

struct Interface {
    std::string name;
    std::string function;  // Its PCI address.
    bool has_link;
    std::string ip;  // Empty if it has none.
    uint16_t mtu;
};

std::string ip_of(const std::string& interface) {
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    const FileDescriptor control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (ioctl(control.get(), SIOCGIFADDR, &request) != 0) {
        return "";
    }
    sockaddr_in address{};
    std::memcpy(&address, &request.ifr_addr, sizeof address);
    char text[INET_ADDRSTRLEN];
    return inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
}

std::vector<Interface> connectx_interfaces(const Settings& settings) {
    std::vector<Interface> found;
    for (const PciFunction& function : functions_in()) {
        if (function.model() == nullptr || function.rdma_device().empty() ||
            reason_for_stock_driver(function)) {
            continue;
        }
        for (unsigned port = 1; port <= function.port_count(); ++port) {
            const std::string name = function.interface_of(port);
            if (!name.empty() && !function.is_infiniband(port)) {
                const auto folder = function.path() / "net" / name;
                const std::string& given = settings.port.address;
                found.push_back({name, function.address(),
                                 sysfs::read<int>(folder / "carrier") == 1,
                                 given.empty() ? ip_of(name) : given,
                                 sysfs::read<uint16_t>(folder / "mtu").value_or(RTE_ETHER_MTU)});
            }
        }
    }
    return found;
}

std::string describe(const std::vector<Interface>& interfaces) {
    std::string list;
    for (const Interface& each : interfaces) {
        list += fmt::format("{}{} ({})", list.empty() ? "the ConnectX ports are " : ", ", each.name,
                            each.function);
    }
    return list.empty() ? "there is no ConnectX Ethernet port here: run mlxq doctor, or use the "
                          "software card of mlxq sim --wire switch"
                        : list;
}

bool is_named(const Interface& interface, const std::string& name) {
    rte_pci_addr given{};
    rte_pci_addr own{};
    return interface.name == name || (rte_pci_addr_parse(name.c_str(), &given) == 0 &&
                                      rte_pci_addr_parse(interface.function.c_str(), &own) == 0 &&
                                      rte_pci_addr_cmp(&given, &own) == 0);
}

// Whether the name is that of a port that the program's own EAL has probed, or of a virtual device.
bool is_dpdk_port(const std::string& name) {
    uint16_t port = 0;
    return name.starts_with("net_") ||
           (rte_lcore_count() != 0 && rte_eth_dev_get_port_by_name(name.c_str(), &port) == 0);
}

// Chooses the first interface that has an address and a link, or else the first that has an
// address.
Interface best_of(std::vector<Interface> interfaces, const std::string& ip) {
    const std::string first = interfaces.front().name;
    std::erase_if(interfaces, [&](const Interface& each) {
        return each.ip.empty() || (!ip.empty() && each.ip != ip);
    });
    if (interfaces.empty() && !ip.empty()) {
        throw Error(FI_ENODATA, fmt::format("the source address {} is not that of a ConnectX port "
                                            "such as {}; give the port's own, or none",
                                            ip, first));
    }
    if (interfaces.empty()) {
        throw Error(FI_ENODATA, fmt::format("{} has no IPv4 address; give it one with ip address "
                                            "add, or set FI_MLXQ_ADDRESS",
                                            first));
    }
    const auto linked = std::ranges::find(interfaces, true, &Interface::has_link);
    return linked != interfaces.end() ? *linked : interfaces.front();
}

// Each is an ethdev port with a mempool of its own, and without hugepages EAL's memory is fixed.
unsigned endpoints_on(const Interface& interface, const Settings& settings) {
    constexpr size_t eal_itself = 1 << 20;
    const size_t room = (size_t{settings.megabytes} << 20) - eal_itself;
    const size_t count = room / msg::Endpoint::memory_for(interface.mtu);
    return settings.hugepages ? RTE_MAX_ETHPORTS : std::clamp<size_t>(count, 1, RTE_MAX_ETHPORTS);
}

}  // namespace

Device choose_device(const Settings& settings, const char* domain, const std::string& ip) {
    const std::string text =
        settings.device.empty() && domain != nullptr ? domain : settings.device;
    const std::string name = text.substr(0, text.find(','));
    const std::string devargs = text.substr(name.size());
    const std::vector<Interface> all = connectx_interfaces(settings);
    std::vector<Interface> named = all;
    std::erase_if(named, [&](const auto& each) { return !name.empty() && !is_named(each, name); });
    if (!named.empty()) {
        const Interface best = best_of(named, ip);
        return {best.name, devargs, true, best.ip, endpoints_on(best, settings)};
    }
    if (name.empty()) {
        throw Error(FI_ENODATA, describe(all));
    }
    if (!is_dpdk_port(name)) {
        throw Error(FI_ENODATA, fmt::format("there is no device '{}'; {}", name, describe(all)));
    }
    if (!ip.empty() && ip != settings.port.address) {
        throw Error(FI_ENODATA, fmt::format("{} does not have the source address {}; set "
                                            "FI_MLXQ_ADDRESS, or give none",
                                            name, ip));
    }
    return {name, devargs, false, settings.port.address};
}

}  // namespace mlxq::fabric
