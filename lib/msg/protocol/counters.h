#pragma once

#include <cstdint>

namespace mlxq::msg {

// Their names are public: see doc/messages.md.
#define MLXQ_MSG_COUNTERS(X) \
    X(frames_sent)           \
    X(frames_received)       \
    X(short_frames_sent)     \
    X(eager_sends)           \
    X(packetized_sends)      \
    X(rendezvous_sends)      \
    X(backlogged_sends)      \
    X(accesses_served)       \
    X(accesses_denied)       \
    X(retransmissions)       \
    X(timeouts)              \
    X(backoffs)              \
    X(repeated_frames)       \
    X(malformed_frames)      \
    X(corrupt_frames)        \
    X(stale_frames)          \
    X(foreign_frames)        \
    X(unbuffered_frames)     \
    X(promotions)            \
    X(promotions_refused)    \
    X(demotions)             \
    X(connections_opened)    \
    X(connections_closed)    \
    X(peer_failures)         \
    X(unexpected_bytes)

struct Counters {
#define X(name) uint64_t name = 0;
    MLXQ_MSG_COUNTERS(X)
#undef X
};

}  // namespace mlxq::msg
