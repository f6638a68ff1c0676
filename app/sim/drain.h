// Follows the finite input: says how it went, and for --until-drained, when it is over.
#pragma once

#include <chrono>

#include "sim/options.h"

namespace mlxq::sim {

// Prints a line of `mlxq sim`'s own.
void say(const std::string& line);

class DrainWatch {
public:
    // How often to call update().
    static constexpr std::chrono::milliseconds interval{20};

    DrainWatch(const Plan& plan, const RunState& state);

    // With --until-drained, returns true once, when COMMAND is to be interrupted: all input is
    // delivered and the ports have gone quiet, or the program takes no more of it.
    bool update();

    // The exit status of the run, given COMMAND's wait status.
    int finish(int wait_status, bool leaves_processes);

private:
    uint64_t frames() const;
    uint64_t frames_left() const;
    bool is_stuck() const;
    bool is_over(bool has_moved);
    void announce_end();

    const RunState& state_;
    bool has_finite_input_;  // An empty capture counts.
    uint64_t traffic_ = 0;
    uint64_t rounds_with_unread_ = 0;
    // Updates are counted instead of time, so that a stopped or starved job does not seem quiet.
    unsigned still_updates_ = 0;
    unsigned quiet_updates_ = 0;  // As those, but with nothing left to read.
    bool announced_ = false;
    bool interrupted_ = false;
};

}  // namespace mlxq::sim
