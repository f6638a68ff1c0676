// From a PCI address or an interface's name to a verbs device, or to the reason why there is none.
#pragma once

#include <string>
#include <vector>

#include "base/verbs_handles.h"
#include "host/problems.h"

namespace mlxq {

struct Location {
    PciFunction function;
    std::shared_ptr<ibv_device*> list;  // Keeps `device` alive.
    ibv_device* device = nullptr;
    uint8_t port = 1;
    std::string interface;  // Empty if sysfs shows none.
};

[[noreturn]] void refuse(const Problem& found);

PciFunction function_at(const rte_pci_addr& address);

// One for each port of the function.
std::vector<Location> locate_function(const PciFunction& function);

Location locate_interface(const std::string& name);

}  // namespace mlxq
