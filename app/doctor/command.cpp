#include <unistd.h>

#include <CLI/App.hpp>

#include "commands.h"
#include "doctor/report.h"

namespace mlxq {
namespace {

constexpr int exit_no_card = 3;

struct DoctorOptions {
    std::vector<std::string> devices;
    bool json = false;
};

bool wants_colour() {
    const char* refusal = std::getenv("NO_COLOR");
    const char* terminal = std::getenv("TERM");
    return isatty(STDOUT_FILENO) != 0 && (refusal == nullptr || *refusal == '\0') &&
           (terminal == nullptr || std::string_view(terminal) != "dumb");
}

int run_doctor(const DoctorOptions& options) {
    const doctor::Examination result = doctor::examine(options.devices);
    const std::string report = options.json ? as_json(result) : as_text(result, wants_colour());
    if (std::fputs(report.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot write the report");
    }
    if (result.checks.count(doctor::Severity::error) != 0) {
        return exit_failure;
    }
    return result.has_card ? 0 : exit_no_card;
}

}  // namespace

Action doctor_command(CLI::App& command) {
    auto options = std::make_shared<DoctorOptions>();
    command.description("Check this machine's cards and set-up, and say how to fix what is wrong");
    command
        .add_option("DEVICE", options->devices,
                    "PCI addresses, interfaces or RDMA devices (default: every Mellanox device)")
        ->type_name("");
    command.add_flag("--json", options->json, "Print the report as JSON");
    command.footer(
        "It changes nothing. Each finding comes with its fix, and the last line is a testpmd "
        "command\n"
        "for the ports that you name, or else for one that is ready.\n\n"
        "The exit status is 0 if nothing stops a port, 1 after an error, and 3 if all is well but\n"
        "there is no card.\n\n"
        "Examples:\n"
        "  mlxq doctor\n"
        "  mlxq doctor 3b:00.0 enp94s0f1\n"
        "  mlxq sim --fault no-uverbs -- mlxq doctor");
    return [options] { return run_doctor(*options); };
}

}  // namespace mlxq
