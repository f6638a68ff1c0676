#include "host_address.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <net/if.h>
#include <rte_ethdev.h>
#include <sys/ioctl.h>

#include <algorithm>

namespace mlxq::msg {
namespace {

uint32_t parse_ip(const std::string& text) {
    in_addr address{};
    if (inet_pton(AF_INET, text.c_str(), &address) != 1 || address.s_addr == INADDR_ANY ||
        IN_MULTICAST(ntohl(address.s_addr)) || address.s_addr == INADDR_BROADCAST) {
        throw Error(
            fmt::format("the address '{:.40}' is no host's IPv4 address; write one like "
                        "192.0.2.1, with no prefix length",
                        text));
    }
    return address.s_addr;
}

uint32_t ip_of_interface(unsigned index, const FileDescriptor& socket) {
    ifreq request{};
    if (if_indextoname(index, request.ifr_name) == nullptr) {
        throw Error("the port's interface is not in this network namespace; set an address");
    }
    if (ioctl(socket.get(), SIOCGIFADDR, &request) != 0) {
        throw Error(
            fmt::format("{0} has no IPv4 address; give it one with 'ip address add "
                        "ADDRESS/LENGTH dev {0}', or set an address for the endpoint",
                        request.ifr_name));
    }
    sockaddr_in address{};
    std::memcpy(&address, &request.ifr_addr, sizeof address);
    return address.sin_addr.s_addr;
}

// The socket is bound to every address, so that the port stays reserved whichever address the
// interface has or is given.
uint16_t reserve(const FileDescriptor& socket, unsigned port, bool takes_another) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    socklen_t size = sizeof address;
    if (bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) {
        if (takes_another) {
            return reserve(socket, 0, false);
        }
        throw Error(fmt::format("cannot reserve UDP port {}: {}; set another, or none", port,
                                std::strerror(errno)));
    }
    checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size),
            "read a socket's port");
    return ntohs(address.sin_port);
}

}  // namespace

HostAddress::HostAddress(uint16_t port, const PortSettings& settings) {
    rte_eth_dev_info info{};
    rte_ether_addr mac{};
    if (rte_eth_dev_is_valid_port(port) == 0 || rte_eth_dev_info_get(port, &info) != 0 ||
        rte_eth_macaddr_get(port, &mac) != 0) {
        throw Error(fmt::format("there is no port {}; start EAL, and name a device to it", port));
    }
    std::ranges::copy(mac.addr_bytes, address_.mac.begin());

    if (settings.udp_port == UINT16_MAX && !settings.takes_other_ports) {
        throw Error("the UDP port is 65535, which leaves none for bulk data; set a lower one");
    }
    for (const Lane lane : lanes) {
        sockets_[lane] = FileDescriptor(
            checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a UDP socket"));
        address_.ports[lane] =
            reserve(sockets_[lane], settings.udp_port != 0 ? settings.udp_port + lane : 0,
                    settings.takes_other_ports);
    }

    if (!settings.address.empty()) {
        address_.ip = parse_ip(settings.address);
    } else if (info.if_index != 0) {
        address_.ip = ip_of_interface(info.if_index, sockets_[control_lane]);
    } else {
        address_.ip = htonl(RTE_IPV4(169, 254, 1 + address_.mac[4] % 254, address_.mac[5]));
    }
}

}  // namespace mlxq::msg
