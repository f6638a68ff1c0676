#pragma once

#include <chrono>
#include <vector>

#include "pipeline/fields.h"

namespace mlxq::sim {

struct Receiver;

struct FlowCounter {
    uint64_t packets = 0;
    uint64_t bytes = 0;  // With each frame's CRC.
};

// What the rules do with a frame.
struct Verdict {
    std::vector<Receiver*> receivers;  // Each gets a copy.
    std::vector<FlowCounter*> counters;
    uint32_t tag = 0;
    bool dropped = false;  // By a rule. Without that or a receiver, no rule has matched.
};

// A port's flow rules. They are the firmware's tables under Linux, and otherwise the imitation's.
class Steering {
public:
    using Time = std::chrono::steady_clock;

    virtual ~Steering() = default;

    // `verdict` starts empty.
    virtual void steer(const Fields& frame, Verdict& verdict) const = 0;
    // The rules of the kernel's own interface do not count.
    virtual bool has_program_rules() const = 0;

    Time::time_point last_change() const { return last_change_; }

protected:
    void note_change() { last_change_ = Time::now(); }

private:
    Time::time_point last_change_;
};

}  // namespace mlxq::sim
