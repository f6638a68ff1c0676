#pragma once

#include <string>

namespace mlxq {

struct PluginFit {
    enum class Verdict { fits, refused, unknown };

    Verdict verdict;
    // "dpdk-testpmd runs DPDK 22.11, which the plugin fits", or "CAUSE; REMEDY".
    std::string message;
};

// Preloads the plugin into `program`, which is looked for on PATH. The plugin tries to load the
// driver, and exits before the program's main(). `unknown` means that the program is missing or
// uses no DPDK. Throws if the plugin is missing.
PluginFit try_plugin(const std::string& program = "dpdk-testpmd");

}  // namespace mlxq
