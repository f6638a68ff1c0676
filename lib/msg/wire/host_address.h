// An endpoint's address on its host. The kernel keeps the IPv4 address, and ARP with it, and lends
// two UDP ports for as long as their sockets are open.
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
