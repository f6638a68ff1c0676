// The FI_MLXQ_* variables.
#pragma once

#include <rdma/providers/fi_prov.h>

#include <string>
#include <vector>

#include "mlxq/msg.h"

namespace mlxq::fabric {

struct Settings {
    std::string device;
    std::vector<std::string> eal_arguments;
    bool hugepages = false;
    unsigned megabytes = 96;
    unsigned spin = 256;
    bool prints_counters = false;
    msg::Settings protocol;
    msg::PortSettings port;
};

// For `fi_info -e`.
void define_settings(const fi_provider& provider);
// Throws Error for a bad value.
Settings read_settings();
// Prints a line for each FI_MLXQ_ variable that is not a setting.
void warn_of_unknown_settings();

}  // namespace mlxq::fabric
