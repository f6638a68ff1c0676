// DPDK, inside a program that may know nothing of it. Both throw Error, and may be called again.
#pragma once

#include "settings.h"

namespace mlxq::fabric {

void load_driver();
// Does nothing if EAL is running. It can start only once, so it is never stopped.
void start_eal(const Settings& settings);

}  // namespace mlxq::fabric
