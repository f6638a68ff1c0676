// What the protocol is given to run on: a clock and a wire.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace mlxq::msg {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
constexpr Time never = Time::max();

class Clock {
public:
    virtual ~Clock() = default;
    virtual Time now() = 0;
};

using Bytes = std::span<const std::byte>;
constexpr size_t cache_line = 64;

// Frames may overtake those of the other lane, so each lane has its own sequence numbers.
enum Lane : uint8_t { control_lane, bulk_lane };
inline constexpr std::array<Lane, 2> lanes{control_lane, bulk_lane};

using Mac = std::array<uint8_t, 6>;
inline constexpr Mac broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct Address {
    Mac mac{};
    uint32_t ip = 0;                  // In network order.
    std::array<uint16_t, 2> ports{};  // By lane. Every frame is sent from the control port.

    bool shares_port_with(const Address& other) const {
        return std::memcmp(&mac, &other.mac, sizeof mac) == 0;  // Unlike ==, this is inlined.
    }
    bool is(const Address& other) const {
        return shares_port_with(other) && ip == other.ip &&
               ports[control_lane] == other.ports[control_lane];
    }
};

class FrameSink {
public:
    virtual ~FrameSink() = default;
    virtual void on_frame(const Address& source, Bytes frame) = 0;
    // For a frame that the wire itself finds to be for someone else, or broken.
    virtual void on_foreign_frame() = 0;
};

// Carries frames between endpoints. It may lose, repeat, reorder and corrupt them.
class Wire {
public:
    virtual ~Wire() = default;
    // Room for a frame, which must be filled before the next call. Null when the wire is busy.
    virtual std::byte* add(const Address& destination, Lane lane, size_t size) = 0;
    // Sends the frames that have been added.
    virtual void flush() = 0;
    // Hands over a batch of frames, and returns how many.
    virtual unsigned poll(Lane lane, FrameSink& sink, Time now) = 0;
    // How many frames of one lane may arrive, from all peers together, between two polls.
    virtual unsigned capacity() const = 0;
    // Whether frames for this address need a link that has been down from the start.
    virtual bool is_unplugged(const Address& /*destination*/) { return false; }
    // A peer has stopped answering. The wire tells the user if it knows why.
    virtual void explain_silence(const Address& /*destination*/) {}
};

}  // namespace mlxq::msg
