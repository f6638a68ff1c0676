// librte_net_mlxq_autoload.so. A link to it in EAL's plugin directory gives every ConnectX to mlxq.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "loader.h"

namespace mlxq::loader {
namespace {

[[gnu::constructor]] void load() {
    const char* wanted = std::getenv("MLXQ_AUTOLOAD");
    if (wanted != nullptr && std::string_view(wanted) == "0") {
        return;
    }
    // A program that has named a copy of mlxq keeps that one, and its order of drivers.
    const std::optional<Host> host = find_host();
    if (host && !is_driver_loaded()) {
        reinterpret_cast<void (*)()>(dlsym(load_driver(*host), precede_symbol))();
    }
}

}  // namespace
}  // namespace mlxq::loader
