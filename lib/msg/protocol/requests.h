// Pending operations, and messages that no receive has taken yet.
#pragma once

#include "buffers.h"
#include "frame.h"
#include "list.h"

namespace mlxq::msg {

struct Request {
    enum class State : uint8_t {
        // A send.
        waiting,      // In the backlog, with nothing sent.
        sending,      // Partly in fragments.
        confirming,   // Wholly so, until the last is acknowledged.
        offered,      // Its request is sent.
        withdrawing,  // And so is a wish to cancel it.
        cleared,      // Its data may go.
        // A receive.
        posted,
        assembling,  // From packetized records.
        filling,     // From bulk frames.
        // Either, until its callback runs.
        finished,
    };

    Ticket handle{};
    State state = State::finished;
    Until until = Until::copied;
    bool is_send = false;
    Link<Request> link;  // In the list that its peer, or the engine, keeps for its state.
    Completion result;
    Callback callback;
    Buffers buffers;
    size_t moved = 0;   // Bytes so far,
    size_t wanted = 0;  // of those that a rendezvous is to move.
    Ticket remote{};    // The other end of a rendezvous.

    Pattern pattern;
    uint64_t order = 0;  // Of posting.
    Link<Request> pattern_link;

    std::array<std::byte, max_inject_size> injected;

    // By fields: a whole Completion would be built aside, and its copy would wait for the stores.
    void describe(PeerId peer, const Label& label, size_t size) {
        result.peer = peer;
        result.label = label;
        result.size = size;
        result.received = 0;
    }
};

// How many shapes of pattern the unexpected queue can be indexed for at once.
constexpr size_t index_count = 4;

struct Arrival {
    Claim handle{};
    Envelope envelope;
    Status status = Status::ok;      // Otherwise the rest of it will never come.
    Ticket offer{};                  // The sender's, if it waits for a rendezvous.
    std::vector<std::byte> payload;  // What has come so far.
    Link<Arrival> link;              // In the unexpected queue, unless it is claimed.
    std::array<Link<Arrival>, index_count> index_links;
};

// A message takes up its receiver's allowance until it is matched.
inline uint32_t allowance_bytes(size_t payload_size) {
    return payload_size <= max_inject_size ? 0 : payload_size;
}

}  // namespace mlxq::msg
