#pragma once

#include "card/work_queue.h"

namespace mlxq::sim {

struct ReceiveOptions {
    bool strips_vlan = false;
    bool keeps_crc = false;
    bool pads_end = false;
};

// Both families receive alike: a ring of scatter lists, and a 16-bit count of those posted.
class ReceiveQueue : public WorkQueue {
public:
    using WorkQueue::WorkQueue;

    void set_state(QueueState state);

    // Whether a frame would be dropped for want of a buffer.
    bool starved() { return state_ == QueueState::ready && posted() == 0; }

    // Why the frame was lost, if it was.
    std::optional<Drop> receive(const Arrival& arrival, unsigned port);

    // In the error state, completes every posted descriptor as flushed.
    void flush();

    ReceiveOptions options;

private:
    uint32_t posted();
    Bytes as_delivered(const Arrival& arrival, bool strip);
    // False if the descriptor's buffers are too small.
    bool scatter(Bytes data);
    void fail(const DescriptorError& error);

    std::vector<uint8_t> edited_;
};

// What a rule points at: one queue, or a table of them and the hash that picks one.
struct Receiver {
    std::vector<ReceiveQueue*> queues;  // A power of two of them.
    Rss rss;
    bool sees_tunnels = false;
    bool ready = false;
};

}  // namespace mlxq::sim
