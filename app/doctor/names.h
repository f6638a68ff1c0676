#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// Returns the Mellanox devices that the names stand for or, if they match none, all that the
// machine has. A name is a PCI address, an interface, an upper interface such as a bond, or an RDMA
// device.
std::vector<Device> find_devices(const std::vector<std::string>& names, Checks& checks);

}  // namespace mlxq::doctor
