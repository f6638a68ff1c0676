// /sys/class/net as a program lists it: the host's interfaces, and the model's among them.
#pragma once

#include <string>
#include <string_view>

namespace mlxq::sim {

bool is_interface_list(std::string_view path);

// Brings a directory of links up to date in the run's directory, and returns its path.
std::string list_interfaces(const std::string& directory);

}  // namespace mlxq::sim
