#include "sim/drain.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "child_process.h"
#include "commands.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr unsigned updates_for_quiet = 500ms / DrainWatch::interval;
// An emulated processor is slower, and shares its time with the guest's other one.
constexpr unsigned updates_for_quiet_guest = 2s / DrainWatch::interval;
// A program may never read some queue, or never tell the card how far it has read.
constexpr unsigned updates_for_unread = 10s / DrainWatch::interval;

}  // namespace

DrainWatch::DrainWatch(const RunState& state) : state_(state) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // COMMAND's orphans then remain our descendants.
}

void DrainWatch::update(pid_t command) {
    uint64_t traffic = state_.replayed.value();
    for (const PortCounters& port : state_.ports) {
        traffic += port.offered.value() + port.out.frames.total();
    }
    const uint64_t rounds = state_.rounds_with_unread.value();
    const bool has_unread = std::exchange(rounds_with_unread_, rounds) != rounds;
    if (std::exchange(traffic_, traffic) != traffic || has_input_left()) {
        quiet_updates_ = unread_updates_ = 0;
    } else if (has_unread && ++unread_updates_ < updates_for_unread) {
        quiet_updates_ = 0;
    } else if (++quiet_updates_ >=
                   (state_.config.has_guest ? updates_for_quiet_guest : updates_for_quiet) &&
               !std::exchange(interrupted_, true)) {
        signal_job(command, SIGINT);
    }
}

int DrainWatch::verdict(int wait_status, int shell_status) const {
    if (interrupted_ && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT) {
        return 0;
    }
    return shell_status == 0 && has_input_left() ? exit_failure : shell_status;
}

}  // namespace mlxq::sim
