#include "selftest/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "paths.h"
#include "selftest/interface.h"
#include "selftest/protocol.h"
#include "state.h"

namespace mlxq::selftest {
namespace {

using Interfaces = std::array<Interface, 2>;

std::string device_for(const NamedPort& port, bool shares_function, const std::string& driver,
                       const Plan& plan, bool on_model) {
    const bool stock = driver == "stock";
    std::string device = port.function.address();
    const auto add = [&](bool wanted, const std::string& devargs) {
        device += wanted && !devargs.empty() ? "," + devargs : "";
    };
    add(port.function.is_mlx4() && !shares_function, fmt::format("port={}", port.number - 1));
    add(!stock, "path=" + driver);
    add(stock && on_model && !port.function.is_mlx4(), "dv_flow_en=0");  // The model has no DevX.
    add(true, stock ? plan.stock_devargs : plan.devargs);
    return device;
}

// No card has the allowed address, so EAL takes none: the worker probes the two that were named.
DriverRun prepare_run(const PortPair& ports, const std::string& driver, const Plan& plan,
                      bool on_model) {
    DriverRun run{.name = driver, .outcomes = std::vector<Outcome>(plan.cases.size())};
    const bool shared = ports[0].function.address() == ports[1].function.address();
    for (const size_t index : {0, 1}) {
        run.devices[index] = device_for(ports[index], shared, driver, plan, on_model);
    }
    std::vector<std::string>& eal = run.eal_arguments;
    eal = {"--allow=0000:00:00.0", "--no-telemetry", "--log-level=notice",
           "--log-level=pmd.net.mlxq:info"};
    if (plan.hugepages) {
        eal.emplace_back("--in-memory");
    } else {
        eal.insert(eal.end(), {"--no-huge", "-m192", "--no-shconf"});
    }
    if (!run.is_stock()) {
        eal.push_back("-d" + plugin_path().string());
    }
    for (size_t index = 0; index < plan.cases.size(); ++index) {
        const std::string& name = plan.cases[index].name;
        if (name == link_case && !ports[1].sign_of_use().empty()) {
            run.outcomes[index] = {Status::skipped,
                                   ports[1].interface + " is in use, and would lose its routes"};
        } else if (name == counter_wrap_case && on_model && !plan.names_cases) {
            run.outcomes[index] = {Status::skipped, "it is slow on the model; --case runs it"};
        }
    }
    return run;
}

// A link trains for seconds, and only once both its ends are up.
void await_link(const Interfaces& ends, double timeout) {
    const auto start = std::chrono::steady_clock::now();
    for (const Interface& end : ends) {
        if (!end.has_link()) {
            show_progress("waiting for a link on " + end.name());
        }
        while (!end.has_link() && interruption() == 0) {
            if (std::chrono::steady_clock::now() - start > Seconds(timeout)) {
                throw std::runtime_error(fmt::format(
                    "{} has no link after {} s; plug a cable from {} into {}, and see what "
                    "ethtool says of both",
                    end.name(), timeout, ends[0].name(), ends[1].name()));
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
        }
    }
}

// If every driver fails the cable case, the fault lies with the set-up and not with the drivers.
void explain_dead_cable(const PortPair& ports, Report& report) {
    const auto all = [&](auto holds) {
        return std::ranges::all_of(report.runs, [&](const DriverRun& run) {
            return run.outcomes.front().is_bad() && holds(run.outcomes.front().detail);
        });
    };
    if (all([](const std::string& detail) { return detail.starts_with(silent_cable); })) {
        report.problems.push_back(
            fmt::format("both links are up, but no frame crosses; is {} cabled to {}, and not to "
                        "something else?",
                        ports[0].interface, ports[1].interface));
    } else if (all([](const std::string&) { return true; })) {
        report.problems.push_back(
            fmt::format("no driver could use the ports; mlxq doctor {} {} checks the set-up",
                        ports[0].interface, ports[1].interface));
    }
}

void run_drivers(const PortPair& ports, const Plan& plan, const Interfaces& ends, Report& report) {
    ends[1].bring_up();
    await_link(ends, plan.timing.timeout);
    // An installed mlxq may have been told to load into every program.
    setenv("MLXQ_AUTOLOAD", "0", 1);
    for (DriverRun& run : report.runs) {
        run_cases(ports, plan.cases, plan.timing, run);
    }
    explain_dead_cable(ports, report);
}

}  // namespace

Report run_session(const PortPair& ports, const Plan& plan) {
    Report report{.on_model = std::getenv(sim::directory_variable) != nullptr,
                  .host = host_facts(),
                  .ports = {ports[0].facts(), ports[1].facts()},
                  .cases = plan.cases};
    for (const std::string& driver : plan.drivers) {
        report.runs.push_back(prepare_run(ports, driver, plan, report.on_model));
    }
    const Interfaces ends{Interface(ports[0].interface, ports[0].function.model()->is_vf),
                          Interface(ports[1].interface, ports[1].function.model()->is_vf)};
    // The interfaces must be restored however the run ends. Under nohup, SIGHUP stays ignored.
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
        if (catch_interruption(number) == SIG_IGN) {
            std::signal(number, SIG_IGN);
        }
    }
    ends[0].bring_up();
    try {
        run_drivers(ports, plan, ends, report);
    } catch (const std::exception& problem) {
        report.problems.emplace_back(problem.what());
    }
    if (interruption() != 0) {
        report.problems.emplace_back("the run was interrupted");
    }
    for (const auto restore : {&Interface::restore, &Interface::restore_those_above}) {
        for (const Interface& end : ends) {
            for (std::string& failure : (end.*restore)()) {
                report.problems.push_back(std::move(failure));
                report.restored = false;
            }
        }
    }
    show_progress("");
    return report;
}

}  // namespace mlxq::selftest
