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
        sending,      // Part of its payload is queued.
        confirming,   // All is queued, and it waits for the last acknowledgement.
        offered,      // Its rendezvous request is sent.
        withdrawing,  // A request to cancel that has been sent too.
        cleared,      // It is cleared to send its data.
        // A receive.
        posted,
        assembling,  // It is being filled from packetized records.
        filling,     // It is being filled from bulk frames.
        spent,       // It is shared and takes no more, but some of its portions are pending.
        // An access that waits for its answer, or a service that waits to give one.
        answering,
        // Any, until its callback runs.
        finished,
    };
    // A service is the target's side of an access. The two move long data as a send and a receive
    // do, through the same states.
    enum class Role : uint8_t { receive, send, access, service };

    Ticket handle{};
    State state = State::finished;
    Until until = Until::copied;
    Role role = Role::receive;
    Link<Request> link;  // In the list that its peer, or the engine, keeps for its state.
    Completion result;
    Callback callback;
    Buffers buffers;
    size_t moved = 0;   // The bytes that have been moved so far.
    size_t wanted = 0;  // The bytes that a rendezvous is to move, or a shared receive's least room.
    Ticket remote{};    // The other end of a rendezvous.

    Pattern pattern;
    uint64_t order = 0;          // Its place in the order of posting.
    Link<Request> pattern_link;  // In the matcher or, for a service, in the list of all services.

    // A shared receive stays posted, and each message takes a portion: a receive of its own.
    bool is_shared = false;
    size_t portions = 0;
    Request* portion_of = nullptr;

    Access access;
    Buffers results;
    // An access or a service goes to this list when its rendezvous ends, and does not finish.
    List<Request>* afterwards = nullptr;
    bool is_revoked = false;  // The service's region has been concealed.

    std::array<std::byte, max_inject_size> injected;

    // This assigns field by field. A whole Completion would be built on the stack first, and
    // copying it would stall on store forwarding.
    void describe(PeerId peer, const Label& label, size_t size) {
        result.peer = peer;
        result.label.tag = label.tag;
        result.label.data = label.data;
        result.label.channel = label.channel;
        result.size = size;
        result.received = 0;
    }
};

// How many shapes of pattern the unexpected queue can be indexed for at once.
constexpr size_t index_count = 4;

// An unexpected message: one that came before its receive.
struct Arrival {
    Claim handle{};
    Envelope envelope;
    Status status = Status::ok;      // If it is not ok, the rest will never come.
    Ticket offer{};                  // The sender's ticket, if it waits for a rendezvous.
    std::vector<std::byte> payload;  // What has come so far.
    Link<Arrival> link;              // In the unexpected queue, unless it is claimed.
    std::array<Link<Arrival>, index_count> index_links;
};

// The bytes of its receiver's allowance that a message takes up until it is matched.
inline uint32_t allowance_bytes(size_t payload_size) {
    return payload_size <= max_inject_size ? 0 : payload_size;
}

}  // namespace mlxq::msg
