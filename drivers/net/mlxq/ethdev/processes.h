// How a port comes to be in the primary process and in a secondary one.
#pragma once

#include "device/devargs.h"
#include "device/discovery.h"
#include "messages.h"

namespace mlxq {

// These are for the primary process. A port is announced to the application only once `create_port`
// has returned.
rte_eth_dev& create_port(rte_device& device, const std::string& name, const Location& location,
                         const Devargs& devargs);
void close_port(rte_eth_dev& dev);
void tell_secondaries(const rte_eth_dev& dev, Message::Kind kind);

// This is for a secondary process. It returns false if the primary has no mlxq port of that name.
bool attach_port(rte_device& device, const std::string& name);

}  // namespace mlxq
