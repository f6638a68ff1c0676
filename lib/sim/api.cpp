#pragma GCC visibility push(default)
#include "mlxq_sim.h"
#pragma GCC visibility pop

#include <cstdio>

#include "kernel/interpose.h"

namespace mlxq::sim {
namespace {

constexpr size_t max_injected_size = 65535;

template <typename Body>
int call(Body body) {
    const int result =
        system_call([&](Machine::Access& machine) { return static_cast<int>(body(machine)); });
    return result < 0 ? -errno : result;
}

Cable& program_wire(const Machine::Access& machine, unsigned port) {
    require(port < run().config.ports, ENODEV);
    Cable* wire = machine->program_wire(port);
    require(wire != nullptr, ENOTSUP);
    return *wire;
}

// The card catches up first, so the change does not affect work that was posted before the call.
template <typename Change>
int change_faults(const char* text, Change change) {
    return call([&](Machine::Access& machine) {
        machine->catch_up();
        try {
            change(run().faults);
        } catch (const std::invalid_argument& error) {
            std::fprintf(stderr, "mlxq sim: fault %s: %s\n", text, error.what());
            throw Refusal{EINVAL};
        }
        machine->announce_changes();
        return 0;
    });
}

}  // namespace
}  // namespace mlxq::sim

using namespace mlxq::sim;

int mlxq_sim_inject(unsigned port, const void* frame, size_t length) {
    return call([&](Machine::Access& machine) {
        FrameQueue& queue = program_wire(machine, port).inbound(port);
        require(frame != nullptr && length >= ethernet_header_size);
        require(length <= max_injected_size, EMSGSIZE);
        require(queue.push({static_cast<const uint8_t*>(frame), length}), ENOBUFS);
        return 0;
    });
}

int mlxq_sim_step() {
    return call([](Machine::Access& machine) {
        require(run().config.stepped, ENOTSUP);
        return machine->step();
    });
}

int mlxq_sim_capture(unsigned port, void* frame, size_t size) {
    return call([&](Machine::Access& machine) {
        FrameQueue& queue = program_wire(machine, port).outbound(port);
        const Bytes oldest = queue.front();
        require(oldest.size() <= size, EMSGSIZE);
        if (!oldest.empty()) {
            std::memcpy(frame, oldest.data(), oldest.size());
            queue.pop();
        }
        return oldest.size();
    });
}

int mlxq_sim_report(char* json, size_t size) {
    return call([&](Machine::Access&) {
        return std::snprintf(json, size, "%s", report_json(run()).c_str());
    });
}

int mlxq_sim_set_link(unsigned port, int up) {
    return call([&](Machine::Access& machine) {
        require(port < run().config.ports, ENODEV);
        machine->catch_up();
        run().interfaces[port].plugged = up != 0;
        machine->announce_changes();
        return 0;
    });
}

int mlxq_sim_fault(const char* fault) {
    const char* text = fault != nullptr ? fault : "";
    return change_faults(text, [&](Faults& faults) {
        const FaultSpec spec = parse_fault(text);
        check_hidable(spec, Machine::directory());
        faults.stage(spec);
    });
}

int mlxq_sim_clear(const char* fault) {
    return change_faults(fault, [&](Faults& faults) {
        fault != nullptr ? faults.clear(parse_fault(fault)) : faults.clear_all();
    });
}

int mlxq_sim_evict() {
    return call([](Machine::Access&) {
        require(run().config.stepped && recent_writes().evict(), ENOTSUP);
        return 0;
    });
}
