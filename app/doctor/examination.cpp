#include "doctor/examination.h"

#include <unistd.h>

#include "doctor/devices.h"
#include "doctor/host.h"
#include "doctor/names.h"
#include "doctor/testpmd.h"
#include "doctor/trial.h"
#include "host/privileges.h"

namespace mlxq::doctor {
namespace {

bool is_lifted_by_sudo(std::string_view check) {
    constexpr std::array<std::string_view, 5> privileges{"net-raw", "locked-memory",
                                                         "device-access", "disabled", "mtu"};
    return geteuid() != 0 && !in_user_namespace() && std::ranges::count(privileges, check) != 0;
}

// A link-type error is not in the way, as it may be about the function's other port, set to
// InfiniBand.
bool is_in_the_way(const Finding& finding, const std::vector<Choice>& ports) {
    const std::string_view check = finding.problem.check;
    const auto concerns = [&](const Choice& choice) {
        return std::ranges::count(finding.devices, choice.device->function.address()) != 0;
    };
    return finding.severity == Severity::error && check != "link-type" &&
           (finding.devices.empty() || std::ranges::any_of(ports, concerns));
}

void judge(Examination& result, const std::vector<Choice>& ports) {
    result.works_now = std::ranges::all_of(ports, can_start);
    result.needs_sudo = is_under_sudo();  // The checks ran as root, so the command needs sudo too.
    for (const Finding& finding : result.checks.findings()) {
        if (!is_in_the_way(finding, ports)) {
            continue;
        }
        if (is_lifted_by_sudo(finding.problem.check)) {
            result.needs_sudo = true;
        } else {
            result.works_now = false;
        }
    }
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

    const std::vector<Choice> ports = choose_ports(result.devices, !names.empty());
    result.has_card = !ports.empty();
    Testpmd testpmd(ports, checks);
    check_privileges(result.has_card, testpmd.locked_bytes(), checks);
    check_plugin(has_providers, checks);
    judge(result, ports);
    result.command = testpmd.command(result.needs_sudo);
    return result;
}

}  // namespace mlxq::doctor
