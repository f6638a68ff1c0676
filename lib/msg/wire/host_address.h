// An endpoint's address on its host. The IPv4 address stays with the kernel, which answers ARP for
// it. Two UDP ports are reserved by keeping a socket bound to each.
#pragma once

#include <mlxq/msg.h>

#include "protocol/wire.h"
#include "system_call.h"

namespace mlxq::msg {

class HostAddress {
public:
    HostAddress(uint16_t port, const PortSettings& settings);

    const Address& get() const { return address_; }

private:
    Address address_;
    std::array<FileDescriptor, 2> sockets_;
};

}  // namespace mlxq::msg
