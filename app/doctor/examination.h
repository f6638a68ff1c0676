// What `mlxq doctor` learns of a machine.
#pragma once

#include <set>

#include "host/problems.h"

namespace mlxq::doctor {

// An error keeps a port from starting. A warning costs speed, traffic or a feature.
enum class Severity : uint8_t { note, warning, error };

struct Finding {
    Severity severity;
    Problem problem;
    std::vector<std::string> devices;  // It is empty for a finding about the host.
};

struct Passed {
    const char* check;
    std::string message;
};

class Checks {
public:
    // A problem that several devices have is listed once, with all of them.
    void add(Severity severity, const Problem& problem, const std::string& device = "");
    void pass(const char* check, std::string message);

    bool found(std::string_view check) const;
    size_t count(Severity severity) const;

    const std::vector<Finding>& findings() const { return findings_; }  // The worst first.
    const std::vector<Passed>& passed() const { return passed_; }

private:
    std::vector<Finding> findings_;
    std::vector<Passed> passed_;
};

struct PcieLink {
    double gigatransfers;
    unsigned width;
};

struct Port {
    unsigned number;        // From 1.
    std::string interface;  // Empty if none is visible.
    std::string mac;
    std::string link = "unknown";  // Or up, down, disabled or infiniband.
    std::optional<unsigned> megabits;
    std::optional<unsigned> mtu;
    bool has_default_route = false;
    std::string sign_of_use;  // Empty if the kernel does not seem to need it.
};

struct Device {
    PciFunction function;
    std::set<unsigned> named_ports;  // Those that the user asked about.
    std::string firmware;
    std::optional<PcieLink> pcie;
    std::optional<PcieLink> best_pcie;
    std::vector<Port> ports;
    bool is_left_to_stock = false;
    bool can_start = false;  // Whether it could start, given the privileges.
    bool was_tried = false;  // Whether it was opened through verbs.

    bool has_path(const Port& port) const { return !is_left_to_stock && port.link != "infiniband"; }
};

// A port with its device.
struct Choice {
    const Device* device;
    const Port* port;
};

struct Examination {
    std::vector<Device> devices;
    Checks checks;
    bool has_card = false;    // Without a card, the command runs on the software card.
    bool needs_sudo = false;  // Whether the command starts with sudo.
    bool works_now = false;   // If not, it works once the errors are fixed.
    std::string command;
};

// Examines the devices with these names, or all devices if there are no names.
Examination examine(const std::vector<std::string>& names);

const char* name_of(Severity severity);

}  // namespace mlxq::doctor
