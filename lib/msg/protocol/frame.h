// The protocol's wire format. Each UDP datagram holds one frame, whose numbers are little-endian:
//
//   | Header (32 bytes) or ShortHeader (12) | body, by Kind | CRC32C (4), if has_crc |
//
// Frames travel in two lanes. The control lane carries everything but the data of a rendezvous,
// which has the bulk lane.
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

// Sequence numbers start just short of the wrap, so that ordinary use exercises it.
constexpr uint32_t first_sequence = -100;

// The most frames that a lane can have unacknowledged.
constexpr uint32_t control_span = 64;
constexpr uint32_t bulk_span = 256;
// The control credits of a peer outside the fast set, unless the receiver has a crowd of peers.
constexpr uint32_t ordinary_credits = 16;

enum class Kind : uint8_t {
    control,  // A Record.
    bulk,     // A Placement, then payload.
    report,   // A Report for each lane.
    hello,    // A Greeting, then the sender's business card as text.
    welcome,  // The same, in answer.
    reset,    // No body. It says that there is no such connection.
    inquiry,  // The sender's business card as text. It asks for the receiver's, by broadcast.
    card,     // The same, in answer.
};

enum Flags : uint8_t {
    has_crc = 0x01,
    urgent = 0x02,   // On the control lane: acknowledge this at once.
    patient = 0x02,  // On the bulk lane, where that is the rule: the acknowledgement may wait.
    is_short = 0x80,
};

// The full header, by byte offset:
//
//    0  flags | version | kind | attempt
//    4  to
//    8  from
//   12  sequence
//   16  awaited, for the control lane and then the bulk lane
//   24  credits, likewise
//   28  slot | reserved
struct Header {
    uint8_t flags = 0;
    uint8_t version = 1;
    Kind kind = Kind::control;
    uint8_t attempt = 0;  // How often this frame was sent before.
    uint32_t to = 0;      // The connection's number at the receiver.
    uint32_t from = 0;    // The connection's number at the sender.
    uint32_t sequence = 0;
    std::array<uint32_t, 2> awaited{};  // By lane: every frame before this has arrived.
    std::array<uint16_t, 2> credits{};  // By lane: how many frames may be sent from `awaited` on.
    uint8_t slot = 0;                   // The receiver's place in the sender's fast set, from 1.
    std::array<uint8_t, 3> reserved{};
};

// Replaces the Header on the first transmission of a message's record, if the sender is in the
// receiver's fast set. The flag `is_short` tells the two apart.
//
//   0       1      2    4          8         12
//   | flags | slot | to | sequence | awaited |
struct ShortHeader {
    uint8_t flags;
    uint8_t slot;
    uint16_t to;  // The low 16 bits of the connection's number.
    uint32_t sequence;
    uint32_t awaited;
};

// A selective acknowledgement: which frames of a lane have arrived beyond the awaited one.
struct Report {
    // A bitmap, indexed by sequence number modulo the span.
    std::array<uint64_t, bulk_span / 64> arrived{};
    uint32_t latest = 0;  // The last frame to arrive.
    uint16_t latest_attempt = 0;
    uint16_t has_latest = 0;  // Whether any frame has arrived since the last report.

    bool has(uint32_t sequence) const {
        return (arrived[sequence % bulk_span / 64] >> sequence % 64 & 1) != 0;
    }
    void flip(uint32_t sequence) { arrived[sequence % bulk_span / 64] ^= 1ULL << sequence % 64; }
};
using Reports = std::array<Report, 2>;

// Starts the body of a bulk frame, and says where in which receive its payload goes.
struct Placement {
    Ticket receive;
    uint64_t offset;
};

// How much a peer may send ahead of the receives that will match it.
struct Allowance {
    uint32_t bytes = 0;
    uint32_t messages = 0;

    void operator+=(Allowance other) { *this = {bytes + other.bytes, messages + other.messages}; }
    void operator-=(Allowance other) { *this = {bytes - other.bytes, messages - other.messages}; }
};

struct Greeting {
    uint32_t incarnation;  // From the business card of the endpoint that is being greeted.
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
    release,   // allowance: this much more may be sent.
    close,     // Nothing follows on this connection.
    leave,     // Nor on any other.
    access,    // send, payload: an Access and its operands, or the next part of those.
    source,    // send, receive: the data of this long read waits for a rendezvous.
    answer,    // send, payload: the access took effect, with these results or a part of them.
    denied,    // send: it did not.
};

// Starts a one-sided access. A long read or write moves its data by a rendezvous, and has no
// operands or results.
//
//   0     8        16     24     32     33         34   35     36
//   | key | offset | size | data | verb | has_data | op | type | reserved |
struct Access {
    enum class Verb : uint8_t { read, write, update, fetch };  // The last two are atomics.

    uint64_t key = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t data = 0;
    Verb verb = Verb::read;
    uint8_t has_data = 0;
    Atomic atomic = {};
    uint32_t reserved = 0;

    bool is_atomic() const { return verb >= Verb::update; }
    bool is_long() const { return size > max_ordered_size; }
    bool reads() const { return verb == Verb::read || verb == Verb::fetch; }
    bool writes() const {
        return is_atomic() ? atomic.op != Atomic::Op::read : verb == Verb::write;
    }
    // The bytes that follow it: the operands, and then any comparands.
    size_t operand_size() const {
        return is_long() || !writes() ? 0 : is_atomic() && atomic.compares() ? 2 * size : size;
    }
    bool is_valid() const {
        return verb <= Verb::fetch && (!is_atomic() || (atomic.is_valid() && !is_long() &&
                                                        size % atomic.element_size() == 0));
    }
};

// The body of a control frame. Records are delivered in order. Each has only the fields that its Op
// lists above, packed in this order, with these sizes in bytes:
//
//   op and flags  1
//   label         channel 1, tag 8, and data 8 if there is any
//   send          8
//   size          8
//   receive       8
//   allowance     bytes 4, messages 4
//   payload       the rest of the frame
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

// A parsed frame. A ShortHeader is expanded into `header`, whose `to` then has only 16 bits.
struct Frame {
    Header header;
    Bytes body;
    Record record;  // Only a control frame has one.

    enum class Verdict { good, malformed, corrupt };
    Verdict parse(Bytes bytes);

    bool has(Flags flag) const { return (header.flags & flag) != 0; }
    // Reads the structure at the start of the body. The caller must have checked the frame's kind.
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
