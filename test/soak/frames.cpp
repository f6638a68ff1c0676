#include "frames.h"

#include <algorithm>
#include <cstring>

namespace mlxq::soak {
namespace {

using harness::expect;
using harness::shortest_frame;

constexpr size_t serial_at = sizeof(rte_ether_hdr) + sizeof(rte_ipv4_hdr) + sizeof(rte_udp_hdr);

uint32_t scramble(uint64_t number) {
    return number * 0x9e3779b97f4a7c15 >> 32;
}

}  // namespace

// Seven in eight are short, so that the time goes into WQEs and CQEs rather than copying bytes.
harness::Bytes Frames::build(uint64_t number) const {
    const uint32_t dice = scramble(number);
    const unsigned spread = (dice >> 29) == 0 ? longest_ - shortest_frame + 1 : 200;
    const unsigned size = number < giants ? longest_ : shortest_frame + dice / flows % spread;
    return harness::make_frame({.size = size, .flow = dice % flows, .to = destination_}, {}, number)
        .bytes;
}

void Frames::check(std::span<const uint8_t> frame) {
    rte_be32_t serial = 0;
    if (frame.size() >= shortest_frame) {
        std::memcpy(&serial, &frame[serial_at], sizeof serial);
    }
    // A frame carries only the low 32 bits of its number. The rest follow from the count so far.
    const uint64_t number = made_ - static_cast<uint32_t>(made_ - rte_be_to_cpu_32(serial));
    expect(number < made_ && std::ranges::equal(frame, build(number)), "frame {} is corrupt",
           number);
    uint64_t& lowest = lowest_unseen_[scramble(number) % flows];
    expect(number >= lowest, "frame {} is repeated or out of order", number);
    lowest = number + 1;
    ++checked_;
}

}  // namespace mlxq::soak
