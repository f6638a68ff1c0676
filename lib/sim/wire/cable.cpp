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
    return inbound_[kind_ == WireKind::pair ? port ^ 1 : port].push(frame);
}

}  // namespace mlxq::sim
