#include <fmt/core.h>

#include "doctor/report.h"

namespace mlxq::doctor {
namespace {

std::string or_else(const std::string& text, const char* otherwise) {
    return text.empty() ? otherwise : text;
}

std::string describe_link(const Port& port) {
    if (port.link == "infiniband") {
        return "InfiniBand";
    }
    const std::string speed = fmt::format(" at {:g} Gb/s", port.megabits.value_or(0) / 1000.0);
    return "link " + port.link + (port.megabits ? speed : "");
}

std::string describe(const Device& device) {
    const PciFunction& function = device.function;
    const int node = function.numa_node();
    std::string text = fmt::format(
        "{}  {}\n    kernel driver {}, firmware {}, NUMA node {}, PCIe {}\n", function.address(),
        function.model() != nullptr ? function.model()->name : "unknown Mellanox device",
        or_else(function.driver(), "none"), or_else(device.firmware, "unknown"),
        node >= 0 ? std::to_string(node) : "none",
        device.pcie ? fmt::format("{:g} GT/s x{}", device.pcie->gigatransfers, device.pcie->width)
                    : "unknown");
    for (const Port& port : device.ports) {
        text += fmt::format("    port {}: {}{}, {}{}{}\n", port.number - 1,
                            or_else(port.interface, "no interface"),
                            port.mac.empty() ? "" : " " + port.mac, describe_link(port),
                            port.mtu ? fmt::format(", MTU {}", *port.mtu) : "",
                            device.has_path(port) ? std::string(", path ") + default_path : "");
    }
    return text;
}

std::string label(const char* word, int colour, bool in_colour) {
    return in_colour ? fmt::format("\033[1;{}m{:9}\033[0m", colour, word)
                     : fmt::format("{:9}", word);
}

// A fix has a line of its own, to be copied whole.
std::string describe(const Finding& finding, bool in_colour) {
    constexpr std::array colours{36, 33, 31};
    std::string subject;
    for (const std::string& device : finding.devices) {
        subject += device + (&device == &finding.devices.back() ? ": " : ", ");
    }
    const Problem& problem = finding.problem;
    return fmt::format(
        "{}{}{}\n{:9}{}:\n{:13}{}\n",
        label(name_of(finding.severity), colours[static_cast<size_t>(finding.severity)], in_colour),
        subject, problem.cause, "", problem.remedy, "", problem.command);
}

std::string counted(size_t count, const std::string& noun) {
    return fmt::format("{} {}{}", count == 0 ? "no" : std::to_string(count), noun,
                       count == 1 ? "" : "s");
}

std::string conclusion(const Examination& result) {
    const char* when = !result.works_now   ? "Once the errors are fixed, this"
                       : result.needs_sudo ? "With sudo, this"
                                           : "This";
    return fmt::format("Found {} and {}. {} runs testpmd{}:\n",
                       counted(result.checks.count(Severity::error), "error"),
                       counted(result.checks.count(Severity::warning), "warning"), when,
                       result.has_card ? "" : " on the software card; type start there");
}

}  // namespace

std::string as_text(const Examination& result, bool in_colour) {
    std::string text;
    for (const Device& device : result.devices) {
        text += describe(device);
    }
    if (result.devices.empty()) {
        text += "No Mellanox device is on the PCI bus. This machine was checked as if for one.\n";
    }
    text += "\n";
    constexpr int green = 32;
    for (const Passed& passed : result.checks.passed()) {
        text +=
            fmt::format("{}{}: {}\n", label("ok", green, in_colour), passed.check, passed.message);
    }
    for (const Finding& finding : result.checks.findings()) {
        text += describe(finding, in_colour);
    }
    return text + "\n" + conclusion(result) + result.command + "\n";
}

}  // namespace mlxq::doctor
