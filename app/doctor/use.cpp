#include "doctor/use.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <system_error>

namespace mlxq::doctor {
namespace {

// The kernel gives every interface a link-local IPv6 address by itself.
bool has_address(const std::string& interface) {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot list the IP addresses");
    }
    bool found = false;
    for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
        const std::string label = each->ifa_name;
        if (each->ifa_addr != nullptr && label.substr(0, label.find(':')) == interface) {
            const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(each->ifa_addr);
            found |= each->ifa_addr->sa_family == AF_INET ||
                     (ipv6->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr));
        }
    }
    freeifaddrs(list);
    return found;
}

}  // namespace

std::string sign_of_use(const PciFunction& function, const std::string& interface) {
    if (carries_default_route(interface)) {
        return "carries the default route";
    }
    if (const std::vector<std::string> above = interfaces_above(interface); !above.empty()) {
        return "lies beneath " + above.front();
    }
    if (function.has_vfs()) {
        return "has VFs";
    }
    try {
        return has_address(interface) ? "has an IP address" : "";
    } catch (const std::system_error& failure) {
        return std::string("may be in use (") + failure.what() + ")";
    }
}

std::optional<Problem> port_lost_to_bond(const PciFunction& function) {
    if (function.rdma_device().empty()) {
        const std::optional<PciFunction> owner = function.bond_owner();
        return owner ? std::optional(problem::bonded(function, *owner)) : std::nullopt;
    }
    const bool merged = function.is_mlx4() && function.port_count() == 1 &&
                        !function.bond().empty() && !function.interface_of(2).empty();
    return merged ? std::optional(problem::bonded(function, function)) : std::nullopt;
}

}  // namespace mlxq::doctor
