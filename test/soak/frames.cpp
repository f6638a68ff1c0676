#include "frames.h"

#include <fmt/core.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <stdexcept>

namespace mlxq::soak {
namespace {

struct [[gnu::packed, gnu::aligned(2)]] Head {
    rte_ether_hdr ethernet;
    rte_ipv4_hdr ip;
    rte_udp_hdr udp;
    uint64_t number;
};

constexpr unsigned shortest = 60;

uint32_t scramble(uint64_t number) {
    return number * 0x9e3779b97f4a7c15 >> 32;
}

}  // namespace

Frames::Frames(const rte_ether_addr& destination, unsigned longest)
    : destination_(destination), frame_(longest), noise_(2 * longest) {
    std::ranges::generate(noise_, std::minstd_rand(longest));
}

std::span<const uint8_t> Frames::next() {
    return build(made_++);
}

// Seven in eight are short, so that descriptors rather than bytes take the time.
std::span<const uint8_t> Frames::build(uint64_t number) {
    const uint32_t dice = scramble(number);
    const size_t spread = (dice >> 29) == 0 ? frame_.size() - shortest + 1 : 200;
    const size_t size = number < giants ? frame_.size() : shortest + dice / flows % spread;

    Head head{};
    head.ethernet.dst_addr = destination_;
    head.ethernet.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
    head.ip.version_ihl = RTE_IPV4_VHL_DEF;
    head.ip.total_length = rte_cpu_to_be_16(size - offsetof(Head, ip));
    head.ip.next_proto_id = IPPROTO_UDP;
    head.ip.src_addr = scramble(dice % flows);
    head.udp.dgram_len = rte_cpu_to_be_16(size - offsetof(Head, udp));
    head.number = number;
    std::memcpy(frame_.data(), &head, sizeof(head));
    std::memcpy(&frame_[sizeof(head)], &noise_[number % frame_.size()], size - sizeof(head));
    return {frame_.data(), size};
}

void Frames::check(std::span<const uint8_t> frame) {
    Head head{};
    std::memcpy(&head, frame.data(), std::min(frame.size(), sizeof(head)));
    const uint64_t number = head.number;
    if (number >= made_ || !std::ranges::equal(frame, build(number))) {
        throw std::runtime_error(fmt::format("frame {} is corrupt", number));
    }
    uint64_t& lowest = lowest_unseen_[scramble(number) % flows];
    if (number < lowest) {
        throw std::runtime_error(fmt::format("frame {} is repeated or out of order", number));
    }
    lowest = number + 1;
    ++checked_;
}

}  // namespace mlxq::soak
