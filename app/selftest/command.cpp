#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>
#include <CLI/App.hpp>

#include <algorithm>
#include <memory>

#include "commands.h"
#include "selftest/protocol.h"
#include "selftest/session.h"
#include "system_call.h"

namespace mlxq {
namespace selftest {
namespace {

struct Options {
    std::vector<std::string> ports;
    std::vector<std::string> only;
    std::vector<std::string> skip;
    std::string report;
    Plan plan;
    bool list = false;
    bool json = false;
    bool force = false;
};

std::vector<CaseName> chosen_cases(const Options& options) {
    std::vector<CaseName> cases = list_cases();
    for (const auto& names : {options.only, options.skip}) {
        for (const std::string& name : names) {
            if (std::ranges::count(cases, name, &CaseName::name) == 0) {
                throw UsageError("there is no case '" + name + "'; --list names them");
            }
        }
    }
    std::erase_if(cases, [&](const CaseName& each) {
        return each.name != cable_case &&
               (std::ranges::count(options.skip, each.name) != 0 ||
                (!options.only.empty() && std::ranges::count(options.only, each.name) == 0));
    });
    return cases;
}

PortPair chosen_ports(const Options& options) {
    if (options.ports.size() != 2) {
        throw UsageError(
            "name the two ports that a cable joins, as in mlxq selftest 3b:00.0 3b:00.1; mlxq "
            "doctor lists the ports");
    }
    PortPair ports = find_ports(options.ports[0], options.ports[1]);
    for (const NamedPort& port : ports) {
        if (const std::string use = port.sign_of_use(); !use.empty() && !options.force) {
            throw std::runtime_error(
                fmt::format("{} {}, and the test would cut off its traffic; --force goes ahead",
                            port.interface, use));
        }
    }
    return ports;
}

// The file is opened before the run, so that a bad path does not waste a run. An existing file is
// kept until there is a report to replace it.
class ReportFile {
public:
    explicit ReportFile(std::string path)
        : path_(std::move(path)), is_new_(access(path_.c_str(), F_OK) != 0) {
        if (!std::ofstream(path_, std::ios::app)) {
            throw_errno("cannot write the report " + path_);
        }
    }
    ReportFile(const ReportFile&) = delete;
    ~ReportFile() {
        if (is_new_) {
            unlink(path_.c_str());
        }
    }

    // Returns a line for the user.
    std::string write(const std::string& text) {
        is_new_ = false;
        if (!(std::ofstream(path_) << text << std::flush)) {
            throw_errno("cannot write the report " + path_);
        }
        return "The report is in " + path_ + "\n";
    }

private:
    std::string path_;
    bool is_new_;
};

int run(Options& options) {
    options.plan.cases = chosen_cases(options);
    options.plan.names_cases = !options.only.empty();
    if (options.list) {
        for (const CaseName& each : options.plan.cases) {
            fmt::print("{:<16} {}\n", each.name, each.summary);
        }
        return 0;
    }
    const PortPair ports = chosen_ports(options);
    ReportFile file(!options.report.empty() ? options.report
                                            : fmt::format("mlxq-selftest-{:%Y%m%d-%H%M%S}.txt",
                                                          fmt::gmtime(std::time(nullptr))));
    const Report report = run_session(ports, options.plan);
    const bool in_colour = isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
    std::fputs((options.json ? as_json(report) : as_summary(report, in_colour)).c_str(), stdout);
    std::fputs(file.write(as_whole_text(report)).c_str(), options.json ? stderr : stdout);
    if (interruption() != 0) {
        return exit_signal_base + interruption();
    }
    return report.passed() ? 0 : exit_failure;
}

void add_options(CLI::App& command, Options& options) {
    Plan& plan = options.plan;
    const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* help) {
        return command.add_option(name, list, help)
            ->delimiter(',')
            ->allow_extra_args(false)
            ->type_name("NAME,...");
    };
    command.add_option("ports", options.ports, "The sender and the receiver")->type_name("A B");
    add_list("--case", options.only, "Run only these cases, and cable");
    add_list("--skip", options.skip, "Leave these cases out");
    add_list("--driver", plan.drivers, "Run only these drivers")
        ->check(CLI::IsMember(Plan().drivers));
    auto* json = command.add_flag("--json", options.json, "Print JSON instead of the summary");
    command.add_flag("--list", options.list, "Name the cases and run nothing")->excludes(json);
    command.add_option("--report", options.report, "Default: mlxq-selftest-DATE-TIME.txt")
        ->type_name("FILE");
    command.add_option("--devargs", plan.devargs, "More devargs for mlxq")
        ->type_name("KEY=VALUE,...");
    command.add_option("--stock-devargs", plan.stock_devargs, "Devargs for DPDK's own driver")
        ->type_name("KEY=VALUE,...");
    command.add_flag("--hugepages", plan.hugepages, "Keep packets in hugepages, for truer rates");
    command.add_option("--seconds", plan.timing.seconds, "The length of each measurement")
        ->capture_default_str()
        ->check(CLI::Range(0.01, 60.0).description(""));
    command.add_option("--timeout", plan.timing.timeout, "Seconds to wait for a link or a driver")
        ->capture_default_str()
        ->check(CLI::Range(0.1, 3600.0).description(""));
    command.add_flag("--force", options.force, "Go ahead on ports that the kernel is using");
}

}  // namespace
}  // namespace selftest

Action selftest_command(CLI::App& command) {
    const auto options = std::make_shared<selftest::Options>();
    command.description("Test and measure mlxq on two cabled ports, beside DPDK's own driver");
    selftest::add_options(command, *options);
    command.footer(
        "A port is a PCI address or an interface. Give a ConnectX-3's address twice for both its\n"
        "ports. Their traffic is cut off meanwhile, and their settings are restored afterwards.\n"
        "Exits with 1 if a case failed on mlxq, or the test could not run.\n\n"
        "Examples:\n"
        "  sudo mlxq selftest 3b:00.0 3b:00.1\n"
        "  sudo mlxq selftest enp59s0f0 enp59s0f1 --case tso,rss --driver direct\n"
        "  mlxq sim --wire pair -- mlxq selftest sim0 sim1");
    return [options] { return selftest::run(*options); };
}

}  // namespace mlxq
