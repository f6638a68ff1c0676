// How many frames a lane may have in flight: it grows as they arrive, and backs off under loss.
#pragma once

#include <algorithm>
#include <cstdint>

namespace mlxq::msg {

class Congestion {
public:
    explicit Congestion(uint32_t largest) : largest_(largest), threshold_(largest) {}

    uint32_t window() const { return window_; }

    // The window doubles each round trip until the first loss, and then grows by one frame each
    // round trip.
    void on_arrival() {
        if (window_ < threshold_ || ++arrivals_ >= window_) {
            window_ = std::min(window_ + 1, largest_);
            arrivals_ = 0;
        }
    }

    // Shrinks the window, and returns whether it did. The arguments number transmissions, so that
    // several losses among the frames that were in flight together shrink it only once.
    bool on_loss(uint64_t lost, uint64_t newest) {
        if (lost <= recovered_after_) {
            return false;
        }
        recovered_after_ = newest;
        window_ = threshold_ = std::max(smallest, window_ * 3 / 4);
        arrivals_ = 0;
        return true;
    }

private:
    static constexpr uint32_t smallest = 2;

    uint32_t largest_;
    uint32_t threshold_;
    uint32_t window_ = 16;
    uint32_t arrivals_ = 0;
    uint64_t recovered_after_ = 0;
};

}  // namespace mlxq::msg
