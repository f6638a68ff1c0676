#include "state.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdio>
#include <new>
#include <unordered_set>

#include "file.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

constexpr unsigned most_lines_printed = 10;

}  // namespace

Input::Sighting Input::sight(uint64_t number, bool matches_a_rule) {
    std::atomic<uint32_t>& entry = sightings_[number % sightings_.size()];
    const uint32_t lap = (number / sightings_.size() + 1) << 1;
    for (uint32_t seen = entry;;) {
        const auto lead = static_cast<int32_t>(lap - (seen & ~1U));
        if (lead < 0) {
            return Sighting::forgotten;
        }
        if (lead == 0 && (seen != lap || !matches_a_rule)) {
            return Sighting::repeated;
        }
        if (entry.compare_exchange_weak(seen, lap | (matches_a_rule ? 1 : 0))) {
            return lead == 0 ? Sighting::first_to_match : Sighting::first;
        }
    }
}

void Interface::set_default_addresses(uint8_t host, unsigned port) {
    const auto last = static_cast<uint8_t>(port + 1);
    mac = {2, 0, 0, 0, host, last};
    ipv4 = {198, 18, host, last};  // RFC 2544 sets these aside for tests.
}

bool Interface::has_address(const Mac& address) const {
    return address == mac || std::ranges::count(extra_addresses(), address) != 0;
}

bool Interface::accepts(const Mac& destination) const {
    const unsigned modes = is_multicast(destination) ? IFF_PROMISC | IFF_ALLMULTI : IFF_PROMISC;
    return (flags & modes) != 0 || destination == broadcast_mac || has_address(destination);
}

RunState::RunState(const Config& config) : config(config) {
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (unsigned port = 0; port < config.ports; ++port) {
        interfaces[port].set_default_addresses(0, port);
        interfaces[port].mtu = config.mtu;
        interfaces[port].flags = IFF_UP | IFF_BROADCAST | IFF_MULTICAST;
    }
}

CardType RunState::card_as_staged(unsigned port) const {
    CardType staged = card();
    staged.has_options = !faults.active(Fault::no_capabilities, port);
    if (faults.active(Fault::min_inline)) {
        staged.vport_inline = faults.inline_mode();
    }
    return staged;
}

bool RunState::link_up(unsigned port) const {
    const auto lit = [&](unsigned end) {
        return interfaces[end].plugged && (interfaces[end].flags & IFF_UP) != 0 &&
               !faults.active(Fault::link_down, end) && !faults.active(Fault::fatal, end) &&
               is_ethernet(end);
    };
    return lit(port) && (config.wire[port].kind != WireKind::pair || lit(port ^ 1));
}

bool RunState::has_carrier(unsigned port) const {
    return link_up(port) && !faults.active(Fault::no_carrier, port);
}

bool RunState::is_bound(unsigned port) const {
    return !faults.active(Fault::remove, port) && !faults.active(Fault::vfio, port) &&
           !faults.active(Fault::unbound, port);
}

bool RunState::is_ethernet(unsigned port) const {
    return is_bound(port) && !faults.active(Fault::infiniband, port) &&
           !faults.active(Fault::no_en_driver);
}

bool RunState::has_rdma_port(unsigned port) const {
    return is_bound(port) && !faults.active(Fault::no_ib_driver) &&
           !(port == 1 && faults.active(Fault::bond));
}

bool RunState::has_interface(unsigned port) const {
    return is_ethernet(port) && !faults.active(Fault::no_netdev, port);
}

RunState& create_state(const std::string& directory, const Config& config) {
    const File file = File::open(directory + state_file, O_RDWR | O_CREAT);
    file.allocate(0, sizeof(RunState));
    current_run = new (Mapping(file, sizeof(RunState)).release()) RunState(config);
    return run();
}

RunState& open_state(const std::string& directory) {
    const File file = File::open(directory + state_file, O_RDWR);
    // The lock lasts as long as the mapping, even in a daemon that closes all its descriptors.
    flock(file.get(), LOCK_SH);
    current_run = reinterpret_cast<RunState*>(Mapping(file, sizeof(RunState)).release());
    return run();
}

bool is_state_in_use(const std::string& directory) {
    return flock(File::open(directory + state_file, O_RDWR).get(), LOCK_EX | LOCK_NB) != 0 &&
           errno == EWOULDBLOCK;
}

void record_violation(std::string_view check, std::string_view message) {
    const unsigned index = run().violation_count++;
    if (index < run().violations.size()) {
        Violation& entry = run().violations[index];
        check.copy(entry.check.data(), entry.check.size() - 1);
        message.copy(entry.message.data(), entry.message.size() - 1);
    }
    if (index < most_lines_printed) {
        std::fputs(fmt::format("mlxq sim: violation ({}): {}\n", check, message).c_str(), stderr);
    }
}

void record_shape(std::string_view shape) {
    auto& shapes = run().shapes;
    const auto known = std::span(shapes).first(std::min<size_t>(run().shape_count, shapes.size()));
    shape = shape.substr(0, shapes[0].size() - 1);
    if (std::ranges::any_of(known, [&](const auto& entry) { return shape == entry.data(); })) {
        return;
    }
    if (const unsigned index = run().shape_count++; index < shapes.size()) {
        shape.copy(shapes[index].data(), shape.size());
    }
}

bool is_new_shape(uint64_t key) {
    static auto& keys = *new std::unordered_set<uint64_t>;  // The card outlives static destructors.
    return keys.insert(key).second;
}

void note_error_completion(std::string_view reason) {
    static std::atomic<unsigned> printed;
    run().error_completions.add();
    if (!reason.empty() && printed++ < most_lines_printed) {
        std::fputs(fmt::format("mlxq sim: error completion: {}\n", reason).c_str(), stderr);
    }
}

}  // namespace mlxq::sim
