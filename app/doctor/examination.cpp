#include "doctor/examination.h"

#include <unistd.h>

#include "doctor/devices.h"
#include "doctor/host.h"
#include "doctor/names.h"
#include "doctor/testpmd.h"
#include "doctor/trial.h"

namespace mlxq::doctor {
namespace {

bool spares_root(const Finding& finding) {
    const std::string_view check = finding.problem.check;
    return geteuid() != 0 && (check == "net-raw" || check == "locked-memory" ||
                              check == "device-access" || check == "disabled" || check == "mtu");
}

// Whether an error stands in the way of the command, and whether sudo gets round it.
void judge(Examination& result, const std::vector<Choice>& ports) {
    result.works_now = true;
    for (const Finding& finding : result.checks.findings()) {
        const auto concerns = [&](const Choice& choice) {
            return std::ranges::count(finding.devices, choice.device->function.address()) != 0;
        };
        // An InfiniBand port is chosen only for want of another, as is a device with any other
        // error.
        const std::string_view check = finding.problem.check;
        const bool in_the_way =
            finding.devices.empty() ? check != "device" : std::ranges::any_of(ports, concerns);
        if (finding.severity != Severity::error || !in_the_way) {
            continue;
        }
        if (spares_root(finding)) {
            result.needs_sudo = true;
        } else if (check != "link-type") {
            result.works_now = false;
        }
    }
    result.works_now = result.works_now && std::ranges::all_of(ports, can_start);
}

}  // namespace

void Checks::add(Severity severity, const Problem& problem, const std::string& device) {
    auto same = std::ranges::find_if(findings_, [&](const Finding& each) {
        return each.severity == severity && each.problem.line() == problem.line();
    });
    if (same == findings_.end()) {
        const auto milder = std::ranges::find_if(
            findings_, [&](const Finding& each) { return each.severity < severity; });
        same = findings_.insert(milder, {severity, problem, {}});
    }
    if (!device.empty() && std::ranges::count(same->devices, device) == 0) {
        same->devices.push_back(device);
    }
}

void Checks::pass(const char* check, std::string message) {
    passed_.push_back({check, std::move(message)});
}

bool Checks::found(std::string_view check) const {
    return std::ranges::any_of(findings_,
                               [&](const Finding& each) { return each.problem.check == check; });
}

size_t Checks::count(Severity severity) const {
    return std::ranges::count(findings_, severity, &Finding::severity);
}

const char* name_of(Severity severity) {
    constexpr std::array names{"note", "warning", "error"};
    return names[static_cast<size_t>(severity)];
}

Examination examine(const std::vector<std::string>& names) {
    Examination result;
    Checks& checks = result.checks;
    const bool has_providers = load_providers(checks);
    result.devices = find_devices(names, checks);
    examine_devices(result.devices, has_providers, checks);

    const std::vector<Choice> ports = choose_ports(result.devices);
    result.has_card = !ports.empty();
    Testpmd testpmd(ports, checks);
    check_privileges(result.has_card, testpmd.locked_bytes(), checks);
    check_plugin(has_providers, checks);
    judge(result, ports);
    result.command = testpmd.command(result.needs_sudo);
    return result;
}

}  // namespace mlxq::doctor
