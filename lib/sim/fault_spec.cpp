// The faults' names and keys, as users write them.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <stdexcept>

#include "kernel/command.h"
#include "kernel/sysfs.h"

namespace mlxq::sim {
namespace {

using enum FaultKind::Scope;

// In the order of Fault.
constexpr std::array<FaultKind, fault_count> kinds{{
    {"corrupt", port, "port,after,every", "a sent frame's last byte changes"},
    {"chatter", port, "port,after,every", "the kernel sends frames of its own"},
    {"rx-error", port, "port,after,every", "a receive queue goes into error"},
    {"rx-length-error", port, "port,after,every", "a receive fails; its queue goes on"},
    {"bad-fcs", port, "port,after,every", "a cx3 delivers a frame whose FCS is wrong"},
    {"tx-error", port, "port,after,every", "a send queue goes into error"},
    {"rx-stall", port, "port,after,every,ms", "nothing is received"},
    {"tx-stall", port, "port,after,every,ms", "nothing is sent or completed"},
    {"link-down", port, "port,after,every,ms", "the link goes down, or flaps"},
    {"no-carrier", port, "port,after,every,ms", "verbs has a link, the interface not yet"},
    {"bad-offloads", port, "port,after,every,ms", "checksums, types, hashes and marks are wrong"},
    {"bad-steering", port, "port,after,every,ms", "rules see only the port's own address"},
    {"fatal", function, "port,after", "the device fails"},
    {"remove", function, "port,after,ms", "the device is unplugged"},
    {"fail-command", machine, "nth,times,errno,name", "a verbs command fails"},
    {"memlock", machine, "bytes", "locked memory is limited"},
    {"no-net-raw", machine, "", "CAP_NET_RAW is missing"},
    {"no-net-admin", machine, "", "CAP_NET_ADMIN is missing"},
    {"no-access", function, "port", "the uverbs node cannot be opened"},
    {"no-capabilities", function, "port", "every optional capability is off"},
    {"no-devx", function, "port", "the firmware offers no DevX"},
    {"min-inline", machine, "mode", "sends must inline the Ethernet (1), IP (2) or L4 (3) header"},
    {"old-kernel", machine, "", "verbs takes no ioctl, so mlx5 doorbells are fixed"},
    {"no-steering", machine, "", "a cx3 has flow steering off"},
    {"no-netdev", port, "port", "the interface is in another namespace"},
    {"no-uverbs", machine, "", "ib_uverbs is not loaded"},
    {"no-ib-driver", machine, "", "mlx4_ib or mlx5_ib is not loaded"},
    {"no-en-driver", machine, "", "a cx3's mlx4_en is not loaded"},
    {"no-provider", machine, "", "no provider of rdma-core takes the device"},
    {"unbound", function, "port", "the device is bound to no driver"},
    {"vfio", function, "port", "the device is bound to vfio-pci"},
    {"infiniband", port, "port", "the port is set to InfiniBand"},
    {"bond", machine, "", "the kernel has bonded ports 0 and 1"},
    {"switchdev", function, "port", "the embedded switch is in switchdev mode"},
    {"sriov", function, "port", "the PF has a VF"},
    {"no-verbs-link", function, "port", "sysfs has the uverbs device only in its class"},
    {"slow-pcie", function, "port", "the PCIe link has four lanes at 2.5 GT/s"},
    {"hide", machine, "path", "a file in /sys or /dev is missing"},
}};

constexpr uint64_t largest = 1'000'000'000'000'000;
constexpr uint64_t largest_errno = 4095;

struct NumberKey {
    std::string_view name;
    uint64_t FaultSpec::*field;
    uint64_t least;
    uint64_t most;
};

constexpr std::array<NumberKey, 8> number_keys{{
    {"after", &FaultSpec::after, 0, largest},
    {"every", &FaultSpec::every, 1, largest},
    {"ms", &FaultSpec::ms, 1, largest},
    {"nth", &FaultSpec::nth, 1, largest},
    {"times", &FaultSpec::times, 1, largest},
    {"errno", &FaultSpec::error, 1, largest_errno},
    {"bytes", &FaultSpec::bytes, 0, largest},
    {"mode", &FaultSpec::mode, 1, static_cast<uint64_t>(InlineMode::transport)},
}};

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
    throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
}

// Removes what comes before the separator from `text`, and returns it.
std::string_view take_until(char separator, std::string_view& text) {
    const std::string_view head = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(head.size() + 1, text.size()));
    return head;
}

bool takes_key(const FaultKind& kind, std::string_view key) {
    for (std::string_view rest = kind.keys; !rest.empty();) {
        if (take_until(',', rest) == key) {
            return true;
        }
    }
    return false;
}

Fault fault_named(std::string_view name) {
    std::vector<std::string_view> names;
    for (const FaultKind& kind : kinds) {
        if (kind.name == name) {
            return static_cast<Fault>(names.size());
        }
        names.push_back(kind.name);
    }
    refuse("no such fault; use one of {}", fmt::join(names, ", "));
}

uint64_t number(std::string_view key, std::string_view text, uint64_t least, uint64_t most) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value < least || value > most) {
        refuse("{} takes a whole number from {} to {}", key, least, most);
    }
    return value;
}

void check_command_name(std::string_view name) {
    std::vector<std::string_view> names;
    for (const CommandKind& command : command_kinds()) {
        names.emplace_back(command.name);
    }
    if (std::ranges::count(names, name) == 0) {
        refuse("no such command; use one of {}", fmt::join(names, ", "));
    }
}

void set_key(FaultSpec& spec, std::string_view key, std::string_view value) {
    const FaultKind& kind = kind_of(spec.fault);
    if (!takes_key(kind, key)) {
        refuse("no such key '{}'; {} takes {}", key, kind.name,
               kind.keys.empty() ? "none" : kind.keys);
    }
    if (key == "port") {
        spec.port = number(key, value, 0, run().config.ports - 1);
    } else if (key == "name") {
        check_command_name(value);
        spec.text = value;
    } else if (key == "path") {
        if (value.size() > Faults::max_text) {
            refuse("a path has at most {} bytes", Faults::max_text);
        }
        // Once it has no ".." and no trailing slash, a path cannot lead out of the model's tree.
        spec.text = std::filesystem::path(value).lexically_normal();
        spec.text.erase(spec.text.find_last_not_of('/') + 1);
    } else {
        const NumberKey& known = *std::ranges::find(number_keys, key, &NumberKey::name);
        spec.*known.field = number(key, value, known.least, known.most);
    }
}

}  // namespace

const FaultKind& kind_of(Fault fault) {
    return kinds[static_cast<size_t>(fault)];
}

bool is_the_cards(Fault fault) {
    using enum Fault;
    constexpr std::array faults{corrupt,         rx_error,  rx_length_error, tx_error,     rx_stall,
                                tx_stall,        link_down, bad_offloads,    bad_steering, fatal,
                                no_capabilities, no_devx,   min_inline,      slow_pcie};
    return std::ranges::count(faults, fault) != 0;
}

FaultSpec parse_fault(std::string_view text) {
    FaultSpec spec;
    spec.fault = fault_named(take_until(',', text));
    while (!text.empty()) {
        std::string_view value = take_until(',', text);
        const std::string_view key = take_until('=', value);
        set_key(spec, key, value);
    }
    if (spec.every != 0 && spec.ms == 0 && takes_key(kind_of(spec.fault), "ms")) {
        refuse("it can only come again once it has ended; add ms=N");
    }
    if ((spec.fault == Fault::no_steering || spec.fault == Fault::no_en_driver ||
         spec.fault == Fault::bad_fcs) &&
        !run().card().is_mlx4()) {
        refuse("only a cx3 has that setting; add --card cx3");
    }
    if ((spec.fault == Fault::no_devx || spec.fault == Fault::min_inline) &&
        run().card().is_mlx4()) {
        refuse("only a cx4 or later has that setting; add --card cx5");
    }
    if (spec.fault == Fault::switchdev && (run().card().is_mlx4() || run().card().is_vf)) {
        refuse("only the PF of a cx4 or later has that mode; add --card cx5");
    }
    if (spec.fault == Fault::sriov && run().card().is_vf) {
        refuse("only a PF has VFs; leave out --pci-id");
    }
    if (spec.fault == Fault::bond && run().config.ports < 2) {
        refuse("a bond takes two ports; add --ports 2");
    }
    return spec;
}

void check_hidable(const FaultSpec& spec, const std::string& directory) {
    std::error_code ignored;
    if (spec.fault == Fault::hide &&
        !(is_the_models(spec.text) && std::filesystem::exists(directory + spec.text, ignored))) {
        refuse("the model has no such file; give one such as path=/dev/infiniband/uverbs0");
    }
}

}  // namespace mlxq::sim
