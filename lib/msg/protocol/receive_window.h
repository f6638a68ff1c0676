// Which frames of one lane have arrived.
#pragma once

#include "frame.h"

namespace mlxq::msg {

class ReceiveWindow {
public:
    uint32_t awaited() const { return awaited_; }
    bool has_gaps() const { return ahead_ > 0; }
    bool has_awaited() const { return report_.has(awaited_); }

    // The sequence number must be less than a span ahead.
    bool has(uint32_t sequence) const {
        return before(sequence, awaited_) || report_.has(sequence);
    }

    void add(uint32_t sequence) {
        report_.flip(sequence);
        ++ahead_;
    }

    // Moves on from the awaited frame, which has arrived.
    uint32_t pass() {
        report_.flip(awaited_);
        --ahead_;
        return awaited_++;
    }

    void note_latest(const Header& header) {
        report_.latest = header.sequence;
        report_.latest_attempt = header.attempt;
        report_.has_latest = 1;
    }
    // Called once a report is sent. Echoing the same frame again would give the sender a false
    // round-trip time.
    void forget_latest() { report_.has_latest = 0; }
    const Report& report() const { return report_; }

private:
    uint32_t awaited_ = first_sequence;
    uint32_t ahead_ = 0;
    Report report_;
};

}  // namespace mlxq::msg
