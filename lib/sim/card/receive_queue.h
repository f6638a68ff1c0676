#pragma once

#include "card/work_queue.h"

namespace mlxq::sim {

struct ReceiveOptions {
    bool strips_vlan = false;
    bool keeps_crc = false;
    bool pads_end = false;
    bool flushes = true;  // Whether, in the error state, the posted WQEs complete.
};

// A striding RQ packs many frames into the one buffer of each WQE. A frame takes whole strides, and
// never crosses into the next WQE. The WQE is an unused link segment and then a data segment.
struct Strides {
    static constexpr unsigned least_log_size = 6;
    static constexpr unsigned most_log_size = 13;
    static constexpr unsigned most_log_count = 16;
    static unsigned least_log_count(const CardType& card) {
        return card.has_stride_extensions() ? 3 : 9;
    }

    uint32_t count() const { return 1U << log_count; }
    // Whether the card takes these, in WQEs of that many bytes.
    bool suit(const CardType& card, uint32_t wqe_size) const;

    unsigned log_size;
    unsigned log_count;
};

// Both families receive alike. Each WQE is a list of data segments that fills the ring's stride,
// and the low 16 bits of the doorbell record count the WQEs that have been posted.
class ReceiveQueue : public WorkQueue {
public:
    using WorkQueue::WorkQueue;

    void set_state(QueueState state);

    // Whether the frame would be dropped for want of a buffer.
    bool starved(const Arrival& arrival);

    // Delivers a frame. Returns the reason if it was dropped instead.
    std::optional<Drop> receive(const Arrival& arrival, unsigned port);

    // Ends a round of work. In the error state, that completes every posted WQE as flushed.
    void finish();

    ReceiveOptions options;
    std::optional<Strides> strides;
    std::shared_ptr<Counter> out_of_buffer;  // The firmware's Q counter, if the queue has one.

private:
    uint32_t posted();
    bool strips(const Arrival& arrival) const;
    Bytes as_delivered(const Arrival& arrival, bool strip);
    // Copies the frame to the next WQE's buffers. Returns false if they are too small.
    bool scatter(Bytes data);
    void write_padded(const PacketBuffer& buffer, uint64_t address, size_t at, Bytes data) const;
    void next_wqe();
    void fail(const WqeError& error);

    // These are for a striding RQ.
    uint32_t strides_for(size_t length) const;
    bool needs_filler(size_t length) const;
    void write_to_strides(Bytes data);
    void complete_strides(const Arrival& arrival, Placement placement, uint32_t count);

    uint32_t next_stride_ = 0;
    std::array<uint8_t, DataSegment::size> open_segment_{};  // As its first frame found it.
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
