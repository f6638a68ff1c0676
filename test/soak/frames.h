#pragma once

#include <rte_ether.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace mlxq::soak {

// Numbered UDP frames of several flows. The number decides a frame's flow, size and every byte.
class Frames {
public:
    // The first so many are all of the longest size.
    static constexpr unsigned giants = 10240;

    Frames(const rte_ether_addr& destination, unsigned longest);

    // Valid until the next call.
    std::span<const uint8_t> next();

    // Throws if the frame is corrupt, repeated or out of order within its flow.
    void check(std::span<const uint8_t> frame);

    uint64_t made() const { return made_; }
    uint64_t checked() const { return checked_; }

private:
    static constexpr unsigned flows = 16;

    std::span<const uint8_t> build(uint64_t number);

    rte_ether_addr destination_;
    std::vector<uint8_t> frame_;
    std::vector<uint8_t> noise_;
    std::array<uint64_t, flows> lowest_unseen_{};
    uint64_t made_ = 0;
    uint64_t checked_ = 0;
};

}  // namespace mlxq::soak
