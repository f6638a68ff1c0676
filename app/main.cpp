#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <map>

#include "commands.h"
#include "manual_page.h"

namespace {

int run(int argc, char** argv) {
    CLI::App app{"A DPDK driver for Mellanox ConnectX cards, and a software card to run it on",
                 "mlxq"};
    app.set_version_flag("--version", "mlxq " MLXQ_VERSION);
    app.require_subcommand(0, 1);
    app.footer(
        "Example:\n"
        "  mlxq sim -- dpdk-testpmd -d \"$(mlxq plugin)\" --no-huge -m 512 -a 3b:00.0 -- \\\n"
        "    -i --total-num-mbufs 8192");

    std::map<const CLI::App*, mlxq::Action> actions;
    const auto add = [&](const char* name, mlxq::Action (*describe)(CLI::App&)) {
        CLI::App* command = app.add_subcommand(name);
        actions[command] = describe(*command);
    };
    add("bench", mlxq::bench_command);
    add("doctor", mlxq::doctor_command);
    add("selftest", mlxq::selftest_command);
    add("sim", mlxq::sim_command);
    add("top", mlxq::top_command);
    add("plugin", mlxq::plugin_command);

    const CLI::Option* manual = app.add_flag("--manual-page")->group("");

    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        std::fprintf(stderr, "mlxq: %s (see --help)\n", error.what());
        return mlxq::exit_usage;
    }
    if (manual->count() != 0) {
        return std::fputs(mlxq::manual_page(app).c_str(), stdout) < 0 ? mlxq::exit_failure : 0;
    }
    if (app.get_subcommands().empty()) {
        std::fputs(app.help().c_str(), stderr);
        return mlxq::exit_usage;
    }
    return actions.at(app.get_subcommands().front())();
}

}  // namespace

int main(int argc, char** argv) {
    try {
        return run(argc, argv);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "mlxq: %s\n", error.what());
        const bool is_usage = dynamic_cast<const mlxq::UsageError*>(&error) != nullptr;
        return is_usage ? mlxq::exit_usage : mlxq::exit_failure;
    }
}
