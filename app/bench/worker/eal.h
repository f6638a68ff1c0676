#pragma once

#include <string>

namespace mlxq::bench {

// Starts EAL on one thread, with the stock drivers and the plugin, and no device or hugepages.
void start_eal(const std::string& plugin);

}  // namespace mlxq::bench
