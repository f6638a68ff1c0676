// The kernel's interfaces for the model's ports. Requests throw Refusal.
#pragma once

#include <net/if.h>

#include <optional>
#include <string_view>

#include "state.h"

namespace mlxq::sim {

// These indices are far above any that a host hands out.
constexpr unsigned interface_index(unsigned port) {
    return 1'000'000 + port;
}

std::optional<unsigned> port_named(std::string_view name);
std::optional<unsigned> port_with_index(unsigned index);

// Throws unless the interface exists. A change needs CAP_NET_ADMIN even if it would alter nothing.
void require_interface(unsigned port, bool to_change);

// The flags include IFF_RUNNING, which follows the link's state.
unsigned interface_flags(unsigned port);
void set_interface_flags(unsigned port, unsigned flags);
void set_mtu(unsigned port, unsigned mtu);
void set_mac(unsigned port, const Mac& mac);
void add_address(unsigned port, const Mac& address, bool exclusively);
void remove_address(unsigned port, const Mac& address);

void netdev_ioctl(unsigned port, unsigned long request, ifreq& argument);
void ethtool_ioctl(unsigned port, void* data);

}  // namespace mlxq::sim
