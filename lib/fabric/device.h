// Chooses a port from sysfs, without starting EAL or opening a card.
#pragma once

#include <string>

#include "settings.h"

namespace mlxq::fabric {

struct Device {
    // The domain's name: a ConnectX's interface, or DPDK's name for another port.
    std::string name;
    std::string devargs;  // Empty, or with a leading comma.
    bool is_connectx = true;
    std::string ip = {};     // As text. It is empty if it is not known before the port opens.
    unsigned endpoints = 1;  // How many can be open on it at once.
};

// The device of FI_MLXQ_DEVICE, else that of `domain`, else the default. If `ip` is given, the
// device must have that address. Throws Error.
Device choose_device(const Settings& settings, const char* domain, const std::string& ip = {});

}  // namespace mlxq::fabric
