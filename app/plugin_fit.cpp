#include "plugin_fit.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <optional>

#include "child_process.h"
#include "paths.h"
#include "system_call.h"

namespace mlxq {
namespace {

using Verdict = PluginFit::Verdict;

// Parses a line that drivers/net/mlxq/loader printed.
std::optional<PluginFit> read_verdict(std::string_view line, const std::string& program) {
    constexpr std::string_view speaker = "net_mlxq: ";
    constexpr std::string_view success = "fits ";
    if (!line.starts_with(speaker)) {
        return std::nullopt;
    }
    line.remove_prefix(speaker.size());
    if (!line.starts_with(success)) {
        return PluginFit{Verdict::refused, std::string(line)};
    }
    return PluginFit{Verdict::fits, fmt::format("{} runs {}, which the plugin fits", program,
                                                line.substr(success.size()))};
}

}  // namespace

PluginFit try_plugin(const std::string& program) {
    // The plugin is named by an inherited file descriptor, as LD_PRELOAD cannot quote a space or a
    // colon.
    const std::string path = built_plugin();
    const FileDescriptor plugin = own_or_throw(open(path.c_str(), O_RDONLY), "cannot read " + path);
    const char* others = std::getenv("LD_PRELOAD");
    const std::string preload = fmt::format("LD_PRELOAD={} /proc/self/fd/{}",
                                            others != nullptr ? others : "", plugin.get());

    std::optional<PluginFit> fit;
    std::string last_line;
    // If the plugin does not stop the program, --help keeps it from doing any harm.
    const std::string failure =
        run_process({"/usr/bin/env", "MLXQ_PLUGIN_TRIAL=1", preload, program, "--help"},
                    [&](const std::string& line) {
                        fit = fit ? fit : read_verdict(line, program);
                        last_line = line;
                    });
    if (fit) {
        return *fit;
    }
    if (failure == "exit status 126" || failure == "exit status 127") {
        return {Verdict::unknown,
                fmt::format("cannot run {} ({}); install it (Debian has dpdk-testpmd in dpdk-dev), "
                            "or name another DPDK program",
                            program, last_line)};
    }
    return {Verdict::unknown,
            fmt::format("{} shows no DPDK to a preloaded library; name a DPDK program that has no "
                        "file capabilities and is not set-user-ID",
                        program)};
}

}  // namespace mlxq
