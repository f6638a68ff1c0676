#include "sim/drain.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>

#include "commands.h"
#include "sim/job.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr unsigned updates_for_quiet = 500ms / DrainWatch::interval;
// An emulated processor is slower, and shares its time with the guest's other one.
constexpr unsigned updates_for_quiet_guest = 2s / DrainWatch::interval;
// A program may never read some queue, or never tell the card how far it has read.
constexpr unsigned updates_for_unread = 10s / DrainWatch::interval;
constexpr auto longest_stall = 120s;

constexpr std::array rx_causes{
    Drop::kernel,    Drop::rule,         Drop::no_buffer,       Drop::over_mtu,   Drop::over_buffer,
    Drop::link_down, Drop::vport_filter, Drop::queue_not_ready, Drop::queue_error};

}  // namespace

void say(const std::string& line) {
    std::fprintf(stderr, "mlxq sim: %s\n", line.c_str());
}

DrainWatch::DrainWatch(const Plan& plan, const RunState& state)
    : state_(state),
      has_finite_input_(frames() != 0 ||
                        (plan.repeat != 0 && std::ranges::any_of(plan.ends, [](const WireEnd& end) {
                             return !end.in.empty();
                         }))) {}

uint64_t DrainWatch::frames() const {
    uint64_t sum = 0;
    for (const Input& input : state_.inputs) {
        sum += input.is_finite() ? input.frames : 0;
    }
    return sum;
}

uint64_t DrainWatch::frames_left() const {
    uint64_t sum = 0;
    for (const Input& input : state_.inputs) {
        sum += input.left();
    }
    return sum;
}

bool DrainWatch::update() {
    uint64_t traffic = 0;
    for (const PortCounters& port : state_.ports) {
        traffic += port.offered.value() + port.received.value() + port.out.frames.total();
    }
    const bool has_moved = std::exchange(traffic_, traffic) != traffic;
    // A second process on a port may be a little behind the first.
    if (!has_moved && frames_left() == 0) {
        announce_end();
    }
    return state_.config.until_drained && is_over(has_moved) && !std::exchange(interrupted_, true);
}

bool DrainWatch::is_over(bool has_moved) {
    const uint64_t rounds = state_.rounds_with_unread.value();
    const bool has_unread = std::exchange(rounds_with_unread_, rounds) != rounds;
    const bool is_fetching = state_.config.has_guest && state_.commands.value() == 0;
    still_updates_ = has_moved || is_fetching ? 0 : still_updates_ + 1;
    quiet_updates_ = has_moved || has_unread ? 0 : quiet_updates_ + 1;
    if (frames_left() != 0) {
        quiet_updates_ = 0;
        return is_stuck();
    }
    if (has_unread && still_updates_ >= updates_for_unread && !interrupted_) {
        say("the command has stopped reading, and some delivered frames are still in its rings");
    }
    return still_updates_ >= updates_for_unread ||
           quiet_updates_ >=
               (state_.config.has_guest ? updates_for_quiet_guest : updates_for_quiet);
}

bool DrainWatch::is_stuck() const {
    uint64_t gap = 0;
    for (unsigned port = 0; port < state_.config.ports; ++port) {
        if (state_.config.wire[port].is_timed) {
            gap = std::max(gap, state_.inputs[port].longest_gap_nanoseconds);
        }
    }
    return still_updates_ >= (longest_stall + std::chrono::nanoseconds(gap)) / interval;
}

void DrainWatch::announce_end() {
    if (announced_ || !has_finite_input_) {
        return;
    }
    announced_ = true;
    uint64_t delivered = 0;
    uint64_t skipped = 0;
    Counters<Drop> drops;
    for (unsigned port = 0; port < state_.config.ports; ++port) {
        const Input& input = state_.inputs[port];
        if (!input.is_finite()) {
            continue;
        }
        delivered += std::min(state_.ports[port].received.value(), input.frames);
        skipped += input.skipped;
        for (const Drop cause : rx_causes) {
            drops[cause].add(static_cast<int64_t>(state_.ports[port].drops[cause].value()));
        }
    }
    std::vector<std::string> causes;
    for (const Drop cause : rx_causes) {
        if (const uint64_t count = drops[cause].value(); count != 0) {
            causes.push_back(fmt::format("{} {}", count, name_of(cause)));
        }
    }
    say(fmt::format("replay finished: {} frames delivered, {} dropped{}{}", delivered,
                    frames() - delivered,
                    causes.empty() ? "" : fmt::format(" ({})", fmt::join(causes, ", ")),
                    skipped == 0 ? "" : fmt::format("; {} skipped, as not Ethernet", skipped)));
}

int DrainWatch::finish(int wait_status, bool leaves_processes) {
    const bool died_of_ours =
        interrupted_ && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT;
    const int status = died_of_ours ? 0 : shell_status(wait_status);
    if (frames_left() == 0) {
        announce_end();
        return status;
    }
    for (unsigned port = 0; interrupted_ && port < state_.config.ports; ++port) {
        if (state_.inputs[port].left() != 0) {
            say(fmt::format("port {} took no frame for {} s; the command must start and poll it",
                            port, longest_stall.count()));
        }
    }
    say(fmt::format("the command ended with {} of {} frames replayed{}", frames() - frames_left(),
                    frames(),
                    leaves_processes ? "; the rest go to the processes that it left" : ""));
    return status == 0 && state_.config.until_drained ? exit_failure : status;
}

}  // namespace mlxq::sim
