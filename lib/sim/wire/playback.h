#pragma once

#include "wire/wire.h"

namespace mlxq::sim {

// One port's wire, whose frames are known in advance: a capture's or a generator's. Each process on
// the port plays all of them for itself. What the port sends is discarded.
class Playback : public Wire {
public:
    Pacing pacing() const override { return is_timed_ ? Pacing::timed : Pacing::lossless; }
    bool send(unsigned /*port*/, Bytes /*frame*/) override { return true; }
    Bytes peek(unsigned port) override;
    void pop(unsigned /*port*/) override { raise_to(input_.position, ++next_); }
    std::optional<uint64_t> number(unsigned /*port*/) const override { return next_; }
    void skip_missed(unsigned port) override;

protected:
    using Duration = std::chrono::nanoseconds;

    // A card thread that was not scheduled makes up at most `slack` of lost time. More would come
    // as one burst, and overflow the ring of a program that is not to blame.
    Playback(unsigned port, Duration slack);

    // The frame stays valid until the next call.
    virtual Bytes frame(uint64_t number) = 0;
    // How long after the first frame this one is due.
    virtual Duration time_of(uint64_t number) = 0;

    const Input& input() const { return input_; }

private:
    bool is_due();

    Input& input_;
    bool is_timed_;
    Duration slack_;
    uint64_t next_;
    std::optional<std::chrono::steady_clock::time_point> start_;
};

}  // namespace mlxq::sim
