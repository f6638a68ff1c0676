// Whether the machine itself needs a port. `mlxq selftest` asks this too.
#pragma once

#include "host/problems.h"

namespace mlxq::doctor {

// Why the kernel seems to need the port, as words to follow the interface's name. It is empty if
// there is no sign of use.
std::string sign_of_use(const PciFunction& function, const std::string& interface);

// The bond that has merged a card's two ports, if this function has lost one to it.
std::optional<Problem> port_lost_to_bond(const PciFunction& function);

}  // namespace mlxq::doctor
