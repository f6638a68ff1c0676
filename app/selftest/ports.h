// The two ports that the user named.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "host/pci_function.h"

namespace mlxq::selftest {

using Facts = std::vector<std::pair<std::string, std::string>>;

struct NamedPort {
    PciFunction function;
    unsigned number;  // From 1.
    std::string interface;

    Facts facts() const;
    // Why the kernel seems to need it, or nothing.
    std::string sign_of_use() const;
};

using PortPair = std::array<NamedPort, 2>;

// Throws UsageError unless the names stand for exactly two ports.
PortPair find_ports(const std::string& first, const std::string& second);

}  // namespace mlxq::selftest
