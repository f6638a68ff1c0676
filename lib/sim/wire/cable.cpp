#include "wire/cable.h"

namespace mlxq::sim {

bool FrameQueue::push(Bytes frame) {
    if (frames_.size() == capacity) {
        return false;
    }
    if (spare_.empty()) {
        spare_.emplace_back();
    }
    frames_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    frames_.back().assign(frame.begin(), frame.end());
    return true;
}

void FrameQueue::pop() {
    spare_.push_back(std::move(frames_.front()));
    frames_.pop_front();
}

bool Cable::send(unsigned port, Bytes frame) {
    if (kind_ == WireKind::program) {
        return outbound_[port].push(frame);
    }
    return inbound_[other_end(port)].push(frame);
}

// The cable holds what is sent before the pause takes hold, and keeps room for the rest of a WQE.
bool Cable::is_paused(unsigned port) const {
    const unsigned end = other_end(port);
    return kind_ != WireKind::program &&
           (wants_pause_[end] || inbound_[end].size() >= FrameQueue::capacity / 2);
}

}  // namespace mlxq::sim
