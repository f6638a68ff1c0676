#pragma once

#include "harness/ethdev.h"

namespace mlxq::soak {

// Numbered UDP frames of several flows. The number decides a frame's flow, size and every byte.
class Frames {
public:
    // The first so many are all of the longest size.
    static constexpr unsigned giants = 10240;

    Frames(const harness::Mac& destination, unsigned longest)
        : destination_(destination), longest_(longest) {}

    harness::Bytes next() { return build(made_++); }

    // Throws if the frame is corrupt, repeated or out of order within its flow.
    void check(std::span<const uint8_t> frame);

    uint64_t made() const { return made_; }
    uint64_t checked() const { return checked_; }

private:
    static constexpr unsigned flows = 16;

    harness::Bytes build(uint64_t number) const;

    harness::Mac destination_;
    unsigned longest_;
    std::array<uint64_t, flows> lowest_unseen_{};
    uint64_t made_ = 0;
    uint64_t checked_ = 0;
};

}  // namespace mlxq::soak
