// From a PCI address or an interface's name to a verbs device, or to the reason why there is none.
#pragma once

#include <string>
#include <vector>

#include "handles.h"
#include "models.h"
#include "sysfs.h"

namespace mlxq {

struct Location {
    std::shared_ptr<ibv_device*> list;  // Keeps `device` alive.
    ibv_device* device = nullptr;
    const Model* model = nullptr;
    uint8_t port = 1;
    std::string interface;  // Empty if sysfs shows none.
    int socket = SOCKET_ID_ANY;
    bool has_vfs = false;
};

// Of the PCI function with this directory in sysfs, if it is a ConnectX.
const Model* model_of(const sysfs::Path& function);

// One for each port of the function.
std::vector<Location> locate_function(const std::string& address, const Model& model);

Location locate_interface(const std::string& name);

}  // namespace mlxq
