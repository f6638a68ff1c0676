#include <nlohmann/json.hpp>

#include <set>

#include "state.h"

namespace mlxq::sim {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array drop_names{"kernel",      "rule",         "no_buffer",    "over_mtu",
                                "over_buffer", "link_down",    "vport_filter", "queue_not_ready",
                                "queue_error", "tx_link_down", "tx_over_mtu",  "tx_wire_full",
                                "tx_to_vf"};
static_assert(drop_names.size() == static_cast<size_t>(Drop::count));

constexpr std::array object_names{
    "context", "pd",   "mr",      "channel",  "cq",         "qp",         "wq",
    "table",   "flow", "matcher", "counters", "uar",        "eq",         "transport_domain",
    "umem",    "sq",   "tir",     "tis",      "flow_table", "flow_group", "counter"};
static_assert(object_names.size() == static_cast<size_t>(Object::count));

constexpr std::array switch_names{"hosts",    "processes", "forwarded", "flooded",
                                  "own_port", "lost",      "reordered", "overflowed"};
static_assert(switch_names.size() == static_cast<size_t>(Switched::count));

Json switch_counts(const RunState& state) {
    Json counts;
    for (size_t kind = 0; kind < switch_names.size(); ++kind) {
        counts[switch_names[kind]] = state.switched[static_cast<Switched>(kind)].value();
    }
    return counts;
}

// Null if no wire is a capture or ends.
Json replay_counts(const RunState& state) {
    Json counts;
    const auto add = [&](const char* key, uint64_t count) {
        counts[key] = (counts.contains(key) ? counts[key].get<uint64_t>() : 0) + count;
    };
    for (unsigned port = 0; port < state.config.ports; ++port) {
        const Input& input = state.inputs[port];
        if (state.config.wire[port].kind == WireKind::pcap || input.is_finite()) {
            add("frames", input.is_finite() ? input.frames : input.position.load());
            add("left", input.left());
        }
        if (input.skipped != 0) {
            add("skipped", input.skipped);
        }
    }
    return counts;
}

Json traffic(std::span<const PortCounters> ports) {
    const auto sum = [&](auto value_of) {
        uint64_t total = 0;
        for (const PortCounters& port : ports) {
            total += value_of(port);
        }
        return total;
    };
    Json result;
    result["frames"]["offered"] = sum([](auto& port) { return port.offered.value(); });
    result["frames"]["received"] = sum([](auto& port) { return port.received.value(); });
    result["frames"]["sent"] = sum([](auto& port) { return port.out.frames.total(); });
    for (size_t cause = 0; cause < drop_names.size(); ++cause) {
        result["drops"][drop_names[cause]] =
            sum([&](auto& port) { return port.drops[static_cast<Drop>(cause)].value(); });
    }
    return result;
}

Json by_direction(const Counters<Direction>& counters) {
    return {{"rx", counters[Direction::rx].value()}, {"tx", counters[Direction::tx].value()}};
}

Json violations(const RunState& state) {
    Json list = Json::array();
    const size_t kept = std::min<size_t>(state.violation_count, state.violations.size());
    for (const Violation& entry : std::span(state.violations).first(kept)) {
        list.push_back({{"check", entry.check.data()}, {"message", entry.message.data()}});
    }
    return list;
}

Json faults_struck(const RunState& state) {
    Json struck = Json::object();
    for (size_t index = 0; index < fault_count; ++index) {
        const auto fault = static_cast<Fault>(index);
        if (const uint64_t count = state.faults.strike_count(fault)) {
            struck[std::string(kind_of(fault).name)] = count;
        }
    }
    return struck;
}

Json shapes(const RunState& state) {
    std::set<std::string> sorted;
    for (size_t index = 0; index < state.shape_count; ++index) {
        sorted.emplace(index < state.shapes.size() ? state.shapes[index].data()
                                                   : "more than the report has room for");
    }
    return sorted;
}

Json objects_left(const RunState& state) {
    Json left = Json::object();
    for (size_t kind = 0; kind < object_names.size(); ++kind) {
        if (const uint64_t count = state.objects[static_cast<Object>(kind)].value()) {
            left[object_names[kind]] = count;
        }
    }
    return left;
}

}  // namespace

const char* name_of(Drop cause) {
    return drop_names.at(static_cast<size_t>(cause));
}

std::string report_json(const RunState& state, const std::string& failure) {
    const auto ports = std::span(state.ports).first(state.config.ports);
    Json report;
    report["card"] = state.card().generation;
    report["pci_id"] = fmt::format("{:04x}", state.config.pci_id);
    report.update(traffic(ports));
    report["commands"] = state.commands.value();
    report["ethtool_readings"] = state.ethtool_readings.value();
    report["doorbells"] = state.doorbells.value();
    report["descriptor_bytes"] = by_direction(state.descriptor_bytes);
    report["completion_bytes"] = by_direction(state.completion_bytes);
    report["tx_completions"] = state.tx_completions.value();
    report["compressed_groups"] = state.compressed_groups.value();
    report["error_completions"] = state.error_completions.value();
    for (size_t port = 0; port < ports.size(); ++port) {
        report["ports"].push_back(traffic(ports.subspan(port, 1)));
    }
    if (Json counts = replay_counts(state); !counts.is_null()) {
        report["replay"] = std::move(counts);
    }
    if (state.config.is_switched()) {
        report["switch"] = switch_counts(state);
    }
    report["faults"] = faults_struck(state);
    report["shapes"] = shapes(state);
    report["violations"] = violations(state);
    report["objects_left"] = objects_left(state);
    if (!failure.empty()) {
        report["failure"] = failure;
    }
    return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace mlxq::sim
