#include "faults.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "state.h"

namespace mlxq::sim {
namespace {

using Scope = FaultKind::Scope;

// How many neighbouring ports a fault affects together.
unsigned ports_sharing(Fault fault) {
    const Scope scope = kind_of(fault).scope;
    if (scope == Scope::function) {
        return run().card().ports_per_function();
    }
    return scope == Scope::port ? 1 : max_ports;
}

uint64_t frames_so_far(Fault fault, unsigned first_port) {
    const bool only_rx = fault == Fault::rx_error || fault == Fault::rx_length_error ||
                         fault == Fault::bad_fcs || fault == Fault::rx_stall;
    const bool only_tx = fault == Fault::tx_error || fault == Fault::tx_stall ||
                         fault == Fault::corrupt || fault == Fault::chatter;
    uint64_t frames = 0;
    for (const PortCounters& port :
         std::span(run().ports).subspan(first_port, ports_sharing(fault))) {
        frames += (only_tx ? 0 : port.received.value()) + (only_rx ? 0 : port.out.frames.total());
    }
    return frames;
}

// Visits the first port of each group that has the fault in common.
template <typename Visit>
void for_each_port(Fault fault, std::optional<unsigned> only, Visit visit) {
    const unsigned step = ports_sharing(fault);
    for (unsigned port = 0; port < run().config.ports; port += step) {
        if (!only || *only - port < step) {
            visit(port);
        }
    }
}

uint64_t now_ms() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

bool is_condition(Fault fault) {
    return fault > Fault::tx_error && fault != Fault::fail_command;
}

bool shows_in_sysfs(Fault fault) {
    return fault == Fault::remove || fault >= Fault::no_steering;
}

}  // namespace

Faults::Slot& Faults::slot(Fault fault, unsigned port) const {
    return slots_[static_cast<size_t>(fault)][port - port % ports_sharing(fault)];
}

void Faults::stage(const FaultSpec& spec) {
    keep_details(spec);
    for_each_port(spec.fault, spec.port, [&](unsigned port) {
        Slot& staged = slot(spec.fault, port);
        staged.waiting = false;
        set_active(spec.fault, staged, false);
        staged.due = frames_so_far(spec.fault, port) + spec.after;
        staged.every = spec.every;
        staged.ms = spec.ms;
        staged.waiting = true;
    });
    any_staged_ = true;
    advance();
}

void Faults::keep_details(const FaultSpec& spec) {
    Text text{};
    spec.text.copy(text.data(), max_text);
    if (spec.fault == Fault::memlock) {
        memlock_bytes_ = spec.bytes;
    } else if (spec.fault == Fault::min_inline) {
        inline_mode_ = static_cast<InlineMode>(spec.mode);
    } else if (spec.fault == Fault::fail_command) {
        command_name_ = text;
        command_error_ = static_cast<int>(spec.error);
        commands_to_pass_ = static_cast<int64_t>(spec.nth - 1);
        commands_to_fail_ = static_cast<int64_t>(spec.times);
    } else if (spec.fault == Fault::hide) {
        auto* const vacant = std::ranges::find(hidden_, Text{});
        if (vacant == hidden_.end()) {
            throw std::invalid_argument(
                fmt::format("at most {} paths can be hidden", hidden_.size()));
        }
        *vacant = text;
    }
}

void Faults::clear(const FaultSpec& spec) {
    if (spec.fault == Fault::hide) {
        std::ranges::replace_if(
            hidden_,
            [&](const Text& path) { return spec.text.empty() || spec.text == path.data(); },
            Text{});
        ++sysfs_version_;
    }
    for_each_port(spec.fault, spec.port, [&](unsigned port) {
        Slot& cleared = slot(spec.fault, port);
        cleared.waiting = false;
        set_active(spec.fault, cleared, false);
    });
}

void Faults::clear_all() {
    FaultSpec spec;
    for (size_t index = 0; index < fault_count; ++index) {
        spec.fault = static_cast<Fault>(index);
        clear(spec);
    }
}

void Faults::advance() {
    for (size_t index = 0; any_staged_ && index < fault_count; ++index) {
        if (const auto fault = static_cast<Fault>(index); is_condition(fault)) {
            for_each_port(fault, std::nullopt, [&](unsigned port) { advance(fault, port); });
        }
    }
}

void Faults::prolong(uint64_t ms) {
    for (auto& ports : slots_) {
        for (Slot& state : ports) {
            state.until_ms += ms;
        }
    }
}

void Faults::advance(Fault fault, unsigned port) {
    Slot& state = slot(fault, port);
    if (state.active && state.ms != 0 && now_ms() >= state.until_ms) {
        set_active(fault, state, false);
        state.due = frames_so_far(fault, port) + state.every;
        state.waiting = state.every != 0;
    }
    if (state.waiting && frames_so_far(fault, port) >= state.due && state.waiting.exchange(false)) {
        state.until_ms = now_ms() + state.ms;
        set_active(fault, state, true);
        ++state.strikes;
    }
}

void Faults::set_active(Fault fault, Slot& slot, bool active) {
    if (slot.active.exchange(active) != active && shows_in_sysfs(fault)) {
        ++sysfs_version_;
    }
}

bool Faults::strikes(Fault fault, unsigned port) {
    if (!any_staged_) {
        return false;
    }
    Slot& state = slot(fault, port);
    if (!state.waiting || frames_so_far(fault, port) < state.due) {
        return false;
    }
    state.due = frames_so_far(fault, port) + state.every;
    state.waiting = state.every != 0;
    ++state.strikes;
    return true;
}

int Faults::command_error(std::string_view name, bool is_teardown) {
    Slot& state = slot(Fault::fail_command, 0);
    const std::string_view wanted = command_name_.data();
    if (!state.waiting || (wanted.empty() ? is_teardown : wanted != name) ||
        commands_to_pass_-- > 0) {
        return 0;
    }
    state.waiting = --commands_to_fail_ > 0;
    ++state.strikes;
    return command_error_;
}

std::vector<std::string> Faults::hidden_paths() const {
    std::vector<std::string> paths;
    for (const Text& path : hidden_) {
        if (path[0] != '\0') {
            paths.emplace_back(path.data());
        }
    }
    return paths;
}

uint64_t Faults::strike_count(Fault fault) const {
    uint64_t total = 0;
    for (const Slot& state : slots_[static_cast<size_t>(fault)]) {
        total += state.strikes;
    }
    return total;
}

}  // namespace mlxq::sim
