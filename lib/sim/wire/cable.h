#pragma once

#include <deque>
#include <vector>

#include "wire/wire.h"

namespace mlxq::sim {

class FrameQueue {
public:
    static constexpr size_t capacity = 1U << 16;

    // False if it is full.
    bool push(Bytes frame);
    Bytes front() const { return frames_.empty() ? Bytes() : frames_.front(); }
    void pop();
    size_t size() const { return frames_.size(); }

private:
    std::deque<std::vector<uint8_t>> frames_;
    std::vector<std::vector<uint8_t>> spare_;  // So that steady traffic allocates nothing.
};

// The wires that stay within the process: loop, pair, and a stepped program's own.
class Cable : public Wire {
public:
    explicit Cable(WireKind kind) : kind_(kind) {}

    bool send(unsigned port, Bytes frame) override;
    Bytes peek(unsigned port) override { return inbound_[port].front(); }
    void pop(unsigned port) override { inbound_[port].pop(); }
    void ask_for_pause(unsigned port, bool pause) override { wants_pause_[port] = pause; }
    bool is_paused(unsigned port) const override;

    Cable* program_cable(unsigned /*port*/) override {
        return kind_ == WireKind::program ? this : nullptr;
    }

    FrameQueue& inbound(unsigned port) { return inbound_[port]; }
    FrameQueue& outbound(unsigned port) { return outbound_[port]; }

private:
    unsigned other_end(unsigned port) const { return kind_ == WireKind::pair ? port ^ 1 : port; }

    WireKind kind_;
    std::array<bool, max_ports> wants_pause_{};
    std::array<FrameQueue, max_ports> inbound_;
    std::array<FrameQueue, max_ports> outbound_;
};

}  // namespace mlxq::sim
