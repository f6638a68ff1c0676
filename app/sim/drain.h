// --until-drained: ends COMMAND once its traffic is over.
#pragma once

#include <sys/types.h>

#include <chrono>

#include "state.h"

namespace mlxq::sim {

class DrainWatch {
public:
    // How often to call update().
    static constexpr std::chrono::milliseconds interval{20};

    // Call it before COMMAND starts.
    explicit DrainWatch(const RunState& state);

    // Interrupts COMMAND, once, when all input is delivered and the ports have gone quiet.
    void update(pid_t command);

    // The exit status of the run, given COMMAND's wait status and what a shell makes of that.
    int verdict(int wait_status, int shell_status) const;

private:
    bool has_input_left() const { return state_.replayed.value() < state_.replay_frames; }

    const RunState& state_;
    uint64_t traffic_ = 0;
    uint64_t rounds_with_unread_ = 0;
    // Updates are counted instead of time, so that a stopped or starved job does not seem quiet.
    unsigned quiet_updates_ = 0;
    unsigned unread_updates_ = 0;
    bool interrupted_ = false;
};

}  // namespace mlxq::sim
