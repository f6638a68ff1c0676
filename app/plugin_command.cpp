#include <CLI/App.hpp>

#include <cstdio>
#include <memory>

#include "commands.h"
#include "paths.h"
#include "plugin_fit.h"

namespace mlxq {
namespace {

int print_plugin(const std::string& program) {
    if (!program.empty()) {
        const PluginFit fit = try_plugin(program);
        if (fit.verdict != PluginFit::Verdict::fits) {
            throw std::runtime_error(fit.message);
        }
    }
    return std::puts(plugin_path().c_str()) < 0 ? exit_failure : 0;
}

}  // namespace

Action plugin_command(CLI::App& command) {
    const auto program = std::make_shared<std::string>();
    command.description("Print the driver's path, for EAL's -d option");
    command.add_option("--for", *program, "Fail unless the plugin fits this program's DPDK")
        ->type_name("PROGRAM");
    command.footer(
        "EAL refuses a plugin under a world-writable directory such as /tmp. From there, the path\n"
        "is that of a copy in your cache directory.\n\n"
        "Example:\n"
        "  dpdk-testpmd -d \"$(mlxq plugin)\" -a 3b:00.0 -- -i");
    return [program] { return print_plugin(*program); };
}

}  // namespace mlxq
