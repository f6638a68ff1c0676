#include "doctor/testpmd.h"

#include <fmt/core.h>
#include <sched.h>

#include <functional>
#include <map>

#include "doctor/host.h"
#include "doctor/hugepages.h"
#include "paths.h"

namespace mlxq::doctor {
namespace {

constexpr unsigned default_mtu = 1500;
constexpr unsigned frame_overhead = 18;
constexpr unsigned default_mbuf_size = 2176;
constexpr uint64_t mebibyte = 1 << 20;
constexpr uint64_t besides_pools = 96 * mebibyte;  // What EAL and testpmd take for themselves.

uint64_t rounded_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

unsigned mtu_of(const Choice& choice) {
    return choice.port->mtu.value_or(default_mtu);
}

// Drops the ports that fail the condition, unless all do.
template <typename Condition>
void prefer(std::vector<Choice>& ports, Condition condition) {
    if (std::ranges::any_of(ports, condition)) {
        std::erase_if(ports, std::not_fn(condition));
    }
}

std::vector<unsigned> allowed_processors() {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    std::vector<unsigned> processors;
    for (unsigned processor = 0; processor < CPU_SETSIZE; ++processor) {
        if (CPU_ISSET(processor, &allowed)) {
            processors.push_back(processor);
        }
    }
    return processors.empty() ? std::vector{0U} : processors;
}

int node_of(unsigned processor) {
    int node = -1;
    for (const auto& entry : sysfs::list(fmt::format("/sys/devices/system/cpu/cpu{}", processor))) {
        std::sscanf(entry.filename().c_str(), "node%d", &node);
    }
    return node;
}

Problem far_from_card(int node) {
    return Problem{"numa", fmt::format("this process may use no processor of NUMA node {}", node),
                   "run where the card is, which has these",
                   fmt::format("cat /sys/devices/system/node/node{}/cpulist", node)};
}

// If EAL would refuse the plugin's path, the command calls `mlxq plugin`, which makes a copy. The
// doctor itself makes none.
std::string plugin_word() {
    try {
        if (const sysfs::Path plugin = built_plugin(); eal_trusts(plugin)) {
            return shell_word(plugin);
        }
    } catch (const std::runtime_error&) {
        // A missing plugin has already been reported.
    }
    return "\"$(" + own_command() + " plugin)\"";
}

// sudo has a PATH of its own, so testpmd may need its full path.
std::string program_word(bool with_sudo) {
    const sysfs::Path found = find_program("dpdk-testpmd");
    return !with_sudo || found.empty() || found.parent_path() == "/usr/bin" ? "dpdk-testpmd"
                                                                            : shell_word(found);
}

// Whether another port is used in this one's place: a bond's first port for its second, or a
// function's Ethernet port for its InfiniBand port.
bool has_stand_in(const Device& device, const Port& port) {
    const auto is_named_ethernet = [&](const Port& other) {
        return other.link != "infiniband" && device.named_ports.contains(other.number);
    };
    return (device.function.rdma_device().empty() && device.function.bond_owner()) ||
           (port.link == "infiniband" && std::ranges::any_of(device.ports, is_named_ethernet));
}

}  // namespace

bool can_start(const Choice& choice) {
    return choice.device->can_start && choice.port->link != "infiniband";
}

std::vector<Choice> choose_ports(const std::vector<Device>& devices, bool named) {
    std::vector<Choice> ports;
    for (const Device& device : devices) {
        for (const Port& port : device.ports) {
            const bool is_wanted =
                !named || (device.named_ports.contains(port.number) && !has_stand_in(device, port));
            if (is_wanted && !device.is_left_to_stock) {
                ports.push_back({&device, &port});
            }
        }
    }
    if (!named && !ports.empty()) {
        prefer(ports, can_start);
        prefer(ports, [](const Choice& each) { return !each.port->has_default_route; });
        prefer(ports, [](const Choice& each) { return each.port->sign_of_use.empty(); });
        prefer(ports, [](const Choice& each) { return each.port->link == "up"; });
        // Forwarding between two would bridge their networks, which nobody has asked for.
        ports.resize(1);
    }
    return ports;
}

Testpmd::Testpmd(std::vector<Choice> ports, Checks& checks)
    : ports_(std::move(ports)), mtu_(ports_.empty() ? default_mtu : 0) {
    for (const Choice& choice : ports_) {
        mtu_ = std::max(mtu_, mtu_of(choice));
    }
    for (const Choice& choice : ports_) {
        if (mtu_of(choice) != mtu_ && !choice.port->interface.empty()) {
            checks.add(Severity::warning,
                       {"mtu",
                        fmt::format("testpmd gives all its ports one MTU, so it changes {}'s from "
                                    "{} to {}",
                                    choice.port->interface, mtu_of(choice), mtu_),
                        "name one port at a time, or change it first",
                        as_root(fmt::format("ip link set dev {} mtu {}",
                                            shell_word(choice.port->interface), mtu_))},
                       choice.device->function.address());
        }
    }
    choose_processors(checks);
    const Severity lack = ports_.empty() ? Severity::note : Severity::warning;
    has_hugepages_ = check_hugepages(nodes_, pool_bytes() + besides_pools, lack, checks);
}

// testpmd forwards on the second processor, which keeps forwarding off processor 0 where there is a
// choice.
void Testpmd::choose_processors(Checks& checks) {
    std::map<int, std::vector<unsigned>> by_node;
    for (const unsigned processor : allowed_processors()) {
        by_node[node_of(processor)].push_back(processor);
    }
    auto near = by_node.end();
    for (const Choice& choice : ports_) {
        const PciFunction& function = choice.device->function;
        const int node = function.numa_node();
        if (by_node.contains(node)) {
            near = nodes_.empty() ? by_node.find(node) : near;
            nodes_.insert(node);
        } else if (node >= 0 && !by_node.contains(-1)) {
            has_one_pool_ = true;  // EAL has no heap for a node without processors.
            checks.add(Severity::warning, far_from_card(node), function.address());
        }
    }
    const auto& [node, processors] = nodes_.empty() ? *by_node.begin() : *near;
    processors_ = {processors.front(), processors[processors.size() > 1 ? 1 : 0]};
    if (nodes_.empty() || has_one_pool_) {
        nodes_ = {node};
    }
}

// Enough mbufs for each port's two rings, and for the core's mempool cache.
unsigned Testpmd::mbuf_count() const {
    return 2048 * std::max<size_t>(ports_.size(), 1) + 1024;
}

unsigned Testpmd::mbuf_size() const {
    constexpr unsigned headroom = 128;
    return std::max<unsigned>(default_mbuf_size,
                              rounded_up(mtu_ + frame_overhead, 1024) + headroom);
}

// Without hugepages, each mbuf starts a page.
uint64_t Testpmd::pool_bytes() const {
    constexpr unsigned headers = 512;
    return mbuf_count() * rounded_up(mbuf_size() + headers, 4096);
}

// The kernel counts a pool again for each port that registers it.
uint64_t Testpmd::locked_bytes() const {
    const size_t pools = std::min(nodes_.size(), ports_.size());
    return rounded_up(ports_.size() * (pools * pool_bytes() + mebibyte), mebibyte);
}

// Neither choice leaves a file behind, or clashes with a DPDK program that is running.
std::string Testpmd::memory_options() const {
    if (has_hugepages_) {
        return "--in-memory";
    }
    const uint64_t bytes = rounded_up(nodes_.size() * pool_bytes() + besides_pools, 256 * mebibyte);
    return fmt::format("--no-huge -m {} --no-shconf", bytes / mebibyte);
}

std::string Testpmd::device_options() const {
    std::string options = ports_.empty() ? " -a 0000:3b:00.0" : "";
    for (const Choice& choice : ports_) {
        const Device& device = *choice.device;
        const size_t chosen = std::ranges::count(ports_, &device, &Choice::device);
        if (chosen < device.ports.size()) {
            options +=
                fmt::format(" -a {},port={}", device.function.address(), choice.port->number - 1);
        } else if (choice.port->number == 1) {
            options += " -a " + device.function.address();
        }
    }
    return options;
}

// The MTU is passed on, because testpmd would otherwise set the interface's to 1500.
std::string Testpmd::own_options() const {
    std::string options = fmt::format("-i --total-num-mbufs {}", mbuf_count());
    if (has_one_pool_) {
        options += fmt::format(" --no-numa --socket-num {}", std::max(*nodes_.begin(), 0));
    }
    if (mtu_ != default_mtu) {
        options += fmt::format(" --max-pkt-len {}", mtu_ + frame_overhead);
    }
    if (mbuf_size() != default_mbuf_size) {
        options += fmt::format(" --mbuf-size {}", mbuf_size());
    }
    if (std::ranges::any_of(ports_,
                            [](const Choice& each) { return !each.port->sign_of_use.empty(); })) {
        options += " --flow-isolate-all";
    }
    return options;
}

std::string Testpmd::command(bool with_sudo) const {
    return fmt::format("{}{}{} -d {} --lcores 0@{},1@{} {}{} -- {}", with_sudo ? "sudo " : "",
                       ports_.empty() ? own_command() + " sim --wire gen -- " : "",
                       program_word(with_sudo), plugin_word(), processors_[0], processors_[1],
                       memory_options(), device_options(), own_options());
}

}  // namespace mlxq::doctor
