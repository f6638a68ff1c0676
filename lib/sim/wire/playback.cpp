#include "wire/playback.h"

namespace mlxq::sim {

Playback::Playback(unsigned port, Duration slack)
    : input_(run().inputs[port]),
      is_timed_(run().config.wire[port].is_timed),
      slack_(slack),
      next_(input_.position) {}

Bytes Playback::peek(unsigned /*port*/) {
    return next_ < input_.frames && (!is_timed_ || is_due()) ? frame(next_) : Bytes();
}

void Playback::skip_missed(unsigned /*port*/) {
    next_ = input_.position;
    start_.reset();
}

bool Playback::is_due() {
    const auto start_if_due_now = std::chrono::steady_clock::now() - time_of(next_);
    start_ = std::max(start_.value_or(start_if_due_now), start_if_due_now - slack_);
    return *start_ <= start_if_due_now;
}

}  // namespace mlxq::sim
