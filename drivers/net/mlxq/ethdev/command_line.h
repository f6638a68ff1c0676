// What the devices on EAL's command line say about each other.
#pragma once

#include <string>

namespace mlxq {

// Whether a --vdev of this driver names the interface.
bool is_named_by_vdev(const std::string& interface);

// EAL passes over an address given to -a that no device has, or whose device is unbound. After
// this, mlxq says so.
void report_missing_devices();

}  // namespace mlxq
