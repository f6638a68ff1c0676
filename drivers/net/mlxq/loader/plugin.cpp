// librte_net_mlxq.so, which a user names with -d or LD_PRELOAD.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "loader.h"

namespace mlxq::loader {
namespace {

// Then it also enters shells and other programs that have nothing to do with DPDK.
bool is_preloaded() {
    const char* list = std::getenv("LD_PRELOAD");
    return list != nullptr && std::strstr(list, "librte_net_mlxq") != nullptr;
}

[[gnu::constructor]] void load() {
    // app/plugin_fit.cpp asks whether the driver loads, and wants no more of the program run.
    const bool is_trial = std::getenv("MLXQ_PLUGIN_TRIAL") != nullptr;
    const std::optional<Host> host = find_host();
    if (!host) {
        if (is_trial || is_preloaded()) {
            return;
        }
        refuse(
            "this program exports no DPDK for a plugin to use; link it with the flags of "
            "`pkg-config --static --libs mlxq`, which also put the driver in it");
    }
    if (!is_driver_loaded()) {
        load_driver(*host);
    }
    if (is_trial) {
        dprintf(STDOUT_FILENO, "net_mlxq: fits DPDK %s\n", release_of(*host).c_str());
        _exit(EXIT_SUCCESS);
    }
}

}  // namespace
}  // namespace mlxq::loader
