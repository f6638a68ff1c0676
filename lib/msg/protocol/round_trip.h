// Measures the round trip as RFC 6298 does, and says how long to wait for an acknowledgement.
#pragma once

#include <algorithm>

#include "wire.h"

namespace mlxq::msg {

// An acknowledgement waits this long for an outgoing frame to carry it.
constexpr Duration acknowledgement_delay = std::chrono::microseconds(50);

class RoundTrip {
public:
    explicit RoundTrip(Duration longest_wait) : longest_wait_(longest_wait) {}

    void sample(Duration trip) {
        variation_ = is_measured_ ? (3 * variation_ + abs(smoothed_ - trip)) / 4 : trip / 2;
        smoothed_ = is_measured_ ? (7 * smoothed_ + trip) / 8 : trip;
        is_measured_ = true;
    }

    // The time-out doubles at every second failure. Backing off faster leaves the link idle under
    // incast. A crowd of senders waits longer, or its probes would fill the queue of a receiver
    // that only pauses. `crowding` is the factor by which that receiver has cut its credits.
    Duration timeout(unsigned failures, unsigned crowding = 1) const {
        const Duration wait = std::max(std::min(shortest_wait * crowding * crowding, crowded_wait),
                                       smoothed_ + 4 * variation_ + acknowledgement_delay);
        return std::min(std::min(wait, longest_wait_) * (1 << std::min(failures / 2, 16U)),
                        longest_wait_);
    }

    // A frame this old is lost, and not just late, if one that was sent after it has arrived.
    Duration lateness() const { return smoothed_ + smoothed_ / 4 + variation_; }

private:
    static constexpr Duration shortest_wait = std::chrono::microseconds(200);
    static constexpr Duration crowded_wait = std::chrono::milliseconds(5);

    Duration longest_wait_;
    Duration smoothed_ = std::chrono::milliseconds(1);
    Duration variation_{};
    bool is_measured_ = false;
};

}  // namespace mlxq::msg
