#include "kernel/netdev.h"

#include <linux/sockios.h>
#include <net/if_arp.h>
#include <netinet/in.h>

#include "kernel/command.h"
#include "kernel/sysfs.h"

namespace mlxq::sim {
namespace {

constexpr unsigned settable_flags = IFF_UP | IFF_PROMISC | IFF_ALLMULTI | IFF_MULTICAST |
                                    IFF_NOARP | IFF_DEBUG | IFF_NOTRAILERS | IFF_PORTSEL |
                                    IFF_AUTOMEDIA | IFF_DYNAMIC;

std::span<Mac> addresses_of(unsigned port) {
    Interface& interface = run().interfaces[port];
    return std::span(interface.addresses).first(interface.address_count);
}

void append_address(unsigned port, const Mac& address) {
    Interface& interface = run().interfaces[port];
    require(interface.address_count < interface.addresses.size(), ENOMEM);
    interface.addresses[interface.address_count++] = address;
}

bool changes_interface(unsigned long request) {
    return request == SIOCSIFHWADDR || request == SIOCSIFMTU || request == SIOCSIFFLAGS ||
           request == SIOCADDMULTI || request == SIOCDELMULTI;
}

void give_ipv4(const Interface& interface, unsigned long request, sockaddr& answer) {
    constexpr uint32_t netmask = 0xffff0000;
    const uint32_t address = request == SIOCGIFADDR ? load_be32(&interface.ipv4) : netmask;
    store(&answer, sockaddr_in{AF_INET, 0, {htobe32(address)}, {}});
}

}  // namespace

void require_interface(unsigned port, bool to_change) {
    require(!to_change || !run().faults.active(Fault::no_net_admin), EPERM);
    require(run().has_interface(port), ENODEV);
}

std::optional<unsigned> port_named(std::string_view name) {
    for (unsigned port = 0; port < run().config.ports; ++port) {
        if (name == interface_name(port)) {
            return port;
        }
    }
    return std::nullopt;
}

std::optional<unsigned> port_with_index(unsigned index) {
    const unsigned port = index - interface_index(0);
    return port < run().config.ports ? std::optional(port) : std::nullopt;
}

unsigned interface_flags(unsigned port) {
    return run().interfaces[port].flags | (run().has_carrier(port) ? IFF_RUNNING : 0);
}

void set_interface_flags(unsigned port, unsigned flags) {
    run().interfaces[port].flags = IFF_BROADCAST | (flags & settable_flags);
}

void set_mtu(unsigned port, unsigned mtu) {
    require(mtu >= run().card().min_mtu() && mtu <= run().card().max_mtu());
    run().interfaces[port].mtu = mtu;
}

void set_mac(unsigned port, const Mac& mac) {
    require(!is_multicast(mac) && mac != Mac{}, EADDRNOTAVAIL);
    run().interfaces[port].mac = mac;
}

void add_address(unsigned port, const Mac& address, bool exclusively) {
    if (std::ranges::count(addresses_of(port), address) == 0) {
        append_address(port, address);
    } else {
        require(!exclusively, EEXIST);
    }
}

void remove_address(unsigned port, const Mac& address) {
    const std::span<Mac> addresses = addresses_of(port);
    const auto found = std::ranges::find(addresses, address);
    require(found != addresses.end(), ENOENT);
    *found = addresses.back();
    --run().interfaces[port].address_count;
}

void netdev_ioctl(unsigned port, unsigned long request, ifreq& argument) {
    require_interface(port, changes_interface(request));
    const Interface& interface = run().interfaces[port];
    sockaddr& hardware = argument.ifr_hwaddr;
    switch (request) {
    case SIOCGIFINDEX:
        argument.ifr_ifindex = static_cast<int>(interface_index(port));
        return;
    case SIOCGIFNAME:
        interface_name(port).append(1, '\0').copy(argument.ifr_name, IFNAMSIZ);
        return;
    case SIOCGIFHWADDR:
        hardware = {ARPHRD_ETHER, {}};
        return store(hardware.sa_data, interface.mac);
    case SIOCSIFHWADDR:
        require(hardware.sa_family == ARPHRD_ETHER);
        return set_mac(port, load<Mac>(hardware.sa_data));
    case SIOCGIFADDR:
    case SIOCGIFNETMASK:
        return give_ipv4(interface, request, argument.ifr_addr);
    case SIOCGIFMTU:
        argument.ifr_mtu = static_cast<int>(interface.mtu);
        return;
    case SIOCSIFMTU:
        return set_mtu(port, argument.ifr_mtu);
    case SIOCGIFFLAGS:
        argument.ifr_flags = static_cast<short>(interface_flags(port));
        return;
    case SIOCSIFFLAGS:
        return set_interface_flags(port, argument.ifr_flags);
    case SIOCADDMULTI:
        require(hardware.sa_family == AF_UNSPEC);
        if (const auto address = load<Mac>(hardware.sa_data); !interface.has_address(address)) {
            append_address(port, address);
        }
        return;
    case SIOCDELMULTI:
        require(hardware.sa_family == AF_UNSPEC);
        return remove_address(port, load<Mac>(hardware.sa_data));
    case SIOCETHTOOL:
        return ethtool_ioctl(port, argument.ifr_data);
    default:
        throw Refusal{EOPNOTSUPP};
    }
}

}  // namespace mlxq::sim
