#include <CLI/App.hpp>

#include <cstdio>

#include "commands.h"
#include "paths.h"

namespace mlxq {

Action plugin_command(CLI::App& command) {
    command.description("Print the driver's path, for EAL's -d option");
    command.footer(
        "EAL refuses a plugin under a world-writable directory such as /tmp. From there, the path\n"
        "is that of a copy in your cache directory.\n\n"
        "Example:\n"
        "  dpdk-testpmd -d \"$(mlxq plugin)\" -a 3b:00.0 -- -i");
    return [] { return std::puts(plugin_path().c_str()) < 0 ? exit_failure : 0; };
}

}  // namespace mlxq
