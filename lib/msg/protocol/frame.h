// What a UDP datagram holds: a full or short header, a body, and perhaps a CRC32C. Numbers are
// little-endian.
#pragma once

#include <mlxq/msg.h>

#include <bit>
#include <cstring>

#include "wire.h"

namespace mlxq::msg {

static_assert(std::endian::native == std::endian::little);

// Sequence numbers and connection numbers wrap.
constexpr bool before(uint32_t a, uint32_t b) {
    return static_cast<int32_t>(a - b) < 0;
}

// Just short of the wrap, so that it is crossed every day and not once in a blue moon.
constexpr uint32_t first_sequence = -100;

// The most frames that a lane can have unacknowledged.
constexpr uint32_t control_span = 64;
constexpr uint32_t bulk_span = 256;

enum class Kind : uint8_t {
    control,  // A Record.
    bulk,     // A Placement, then payload.
    report,   // A Report for each lane.
    hello,    // A Greeting, then the sender's card.
    welcome,  // The same, in answer.
    reset,    // No such connection.
};

enum Flags : uint8_t {
    has_crc = 0x01,
    urgent = 0x02,  // Acknowledge this at once.
    is_short = 0x80,
};

struct Header {
    uint8_t flags = 0;
    uint8_t version = 1;
    Kind kind = Kind::control;
    uint8_t attempt = 0;  // How often this frame was sent before.
    uint32_t to = 0;      // The connection's number at the receiver,
    uint32_t from = 0;    // and at the sender.
    uint32_t sequence = 0;
    std::array<uint32_t, 2> awaited{};  // By lane: all before this have arrived,
    std::array<uint16_t, 2> credits{};  // and so many from it on may be sent.
    uint8_t slot = 0;                   // The receiver's place in the sender's fast set, from 1.
    std::array<uint8_t, 3> reserved{};
};

// For a first attempt at a control frame, from a member of the receiver's fast set.
struct ShortHeader {
    uint8_t flags;
    uint8_t slot;
    uint16_t to;  // The low half.
    uint32_t sequence;
    uint32_t awaited;
};

// Which frames have arrived beyond the awaited one.
struct Report {
    std::array<uint64_t, bulk_span / 64> arrived{};  // By sequence number, modulo the span.
    uint32_t latest = 0;                             // The last to arrive,
    uint16_t latest_attempt = 0;
    uint16_t has_latest = 0;  // if any has since the last report.

    bool has(uint32_t sequence) const {
        return (arrived[sequence % bulk_span / 64] >> sequence % 64 & 1) != 0;
    }
    void flip(uint32_t sequence) { arrived[sequence % bulk_span / 64] ^= 1ULL << sequence % 64; }
};
using Reports = std::array<Report, 2>;

struct Placement {
    Ticket receive;
    uint64_t offset;
};

// How much a peer may send that has not been matched.
struct Allowance {
    uint32_t bytes = 0;
    uint32_t messages = 0;
};

struct Greeting {
    uint32_t incarnation;  // The receiver's.
    Allowance allowance;
};

enum class Op : uint8_t {
    eager,     // label, payload: a whole message.
    first,     // label, size, payload: the start of a packetized message.
    more,      // payload: its next part.
    request,   // label, send, size: a message waits for a rendezvous.
    clear,     // send, size, receive: send so many bytes of it.
    done,      // send: they have arrived.
    withdraw,  // send: cancel it, unless it is matched.
    dropped,   // send: it will never be matched.
    release,   // allowance: this much has been matched.
    close,     // Nothing follows on this connection.
    leave,     // Nor on any other.
};

// The body of a control frame. Records are delivered in order.
struct Record {
    Op op = Op::eager;
    std::optional<Label> label = {};  // Left out if it repeats the last one.
    Ticket send = {};
    uint64_t size = 0;
    Ticket receive = {};
    Allowance allowance = {};
    Bytes payload = {};

    // Writes all but the payload, and returns where that goes.
    std::byte* write_head(std::byte* to) const;
    static bool parse(Bytes body, Record& record);
};

constexpr size_t max_record_head = 34;
constexpr size_t crc_size = 4;
constexpr size_t frame_overhead = sizeof(Header) + max_record_head + crc_size;
constexpr size_t max_frame_size = frame_overhead + max_fragment_size;

// A short header is spread out into `header`, with its slot in `slot` and half of `to`.
struct Frame {
    Header header;
    Bytes body;
    Record record;  // Of a control frame.

    enum class Verdict { good, malformed, corrupt };
    Verdict parse(Bytes bytes);

    bool has(Flags flag) const { return (header.flags & flag) != 0; }
    // What a body of the right kind begins with.
    template <typename Part>
    Part head() const {
        Part part;
        std::memcpy(&part, body.data(), sizeof part);
        return part;
    }
};

template <typename Part>
std::byte* put(std::byte* to, const Part& part) {
    static_assert(std::has_unique_object_representations_v<Part>, "padding would leak");
    std::memcpy(to, &part, sizeof part);
    return to + sizeof part;
}

uint32_t crc32c(Bytes bytes);

// Puts a frame on the wire, unless that is busy. `fill` writes the body where it is told to.
bool emit(Wire& wire, const Address& destination, Lane lane, const auto& header, size_t body_size,
          const auto& fill) {
    const size_t size = sizeof header + body_size;
    const bool crc = (header.flags & has_crc) != 0;
    std::byte* frame = wire.add(destination, lane, size + (crc ? crc_size : 0));
    if (frame == nullptr) {
        return false;
    }
    fill(put(frame, header));
    if (crc) {
        put(frame + size, crc32c({frame, size}));
    }
    return true;
}

}  // namespace mlxq::msg
