#pragma once

#include "card/work_queue.h"

namespace mlxq::sim {

struct ReceiveOptions {
    bool strips_vlan = false;
    bool keeps_crc = false;
    bool pads_end = false;
};

// Both families receive alike. Each WQE is a list of data segments that fills the ring's stride,
// and the low 16 bits of the doorbell record count the WQEs that have been posted.
class ReceiveQueue : public WorkQueue {
public:
    using WorkQueue::WorkQueue;

    void set_state(QueueState state);

    // Whether a frame would be dropped for want of a buffer.
    bool starved() { return state_ == QueueState::ready && posted() == 0; }

    // Delivers a frame. Returns the reason if it was dropped instead.
    std::optional<Drop> receive(const Arrival& arrival, unsigned port);

    // Ends a round of work. In the error state, that completes every posted WQE as flushed.
    void finish();

    ReceiveOptions options;
    std::shared_ptr<Counter> out_of_buffer;  // The firmware's Q counter, if the queue has one.

private:
    uint32_t posted();
    Bytes as_delivered(const Arrival& arrival, bool strip);
    // Copies the frame to the next WQE's buffers. Returns false if they are too small.
    bool scatter(Bytes data);
    void fail(const WqeError& error);

    std::vector<uint8_t> edited_;
};

// The target of a flow rule: one queue, or an RSS indirection table and the hash that indexes it.
struct Receiver {
    std::vector<ReceiveQueue*> queues;  // Their number is a power of two.
    Rss rss;
    bool sees_tunnels = false;
    bool ready = false;
    bool is_kernels = false;  // Whether the queues are those of the kernel's own interface.
};

}  // namespace mlxq::sim
