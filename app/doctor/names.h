#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// The Mellanox devices that the names stand for. If none stands for any, all that the machine has.
// A name is a PCI address, an interface, one that lies on top of ports, or an RDMA device.
std::vector<Device> find_devices(const std::vector<std::string>& names, Checks& checks);

}  // namespace mlxq::doctor
