#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "card/clock.h"
#include "card/memory.h"
#include "chance.h"
#include "pipeline/rss.h"
#include "state.h"

namespace mlxq::sim {

// Identifies the WQE that a CQE completes.
struct Origin {
    uint32_t queue_number;
    uint32_t user_index;
    uint16_t index;
};

// A frame that steering has sent to a queue.
struct Arrival {
    Bytes frame;
    const Headers& headers;
    Hash hash;
    uint32_t tag;
    bool sees_tunnels;  // Whether the CQE describes a tunnel's inner headers.

    bool is_tunnel() const { return sees_tunnels && headers.has_inner; }
    const Layer& described() const { return is_tunnel() ? headers.inner : headers.outer; }
};

// How a received frame was written to the queue's buffers.
struct Placement {
    uint32_t length;
    bool vlan_stripped;
    bool has_bad_fcs = false;

    // These are for a striding RQ. A filler uses up the last strides of a WQE, and is no frame.
    uint16_t first_stride = 0;
    uint16_t strides = 0;
    bool is_filler = false;
};

// The part of a CQ that both families share. A CQ's doorbell record has two big-endian words:
//
//   word 0   bits 23:0   consumer index
//   word 1   bits 29:28  sequence number of the arming request
//            bits 25:24  command: an event for any CQE, or only for a solicited one
//            bits 23:0   consumer index when the CQ was armed
//
// The source is mlx5_cq_arm and mlx4_cq_arm, in the kernel's include/linux/mlx5/cq.h and mlx4/cq.h.
class CompletionQueue {
public:
    CompletionQueue(uint32_t number, const Ring& ring, Clock& clock)
        : ring_(ring), clock_(clock), number_(number) {}
    virtual ~CompletionQueue() = default;

    virtual void received(const Origin& origin, const Arrival& arrival, Placement placement) = 0;
    virtual void sent(const Origin& origin, uint8_t opcode) = 0;
    void failed(const Origin& origin, Direction direction, const WqeError& error);

    // Ends a round of work: publishes any open compressed session, and raises the event if the CQ
    // is armed.
    void finish();

    // The number of CQEs that the program has not yet released through the doorbell record.
    uint32_t backlog() const;

    void ignore_overrun() { ignores_overrun_ = true; }
    void send_events_to(std::function<void()> raise) { raise_event_ = std::move(raise); }
    // Takes a request for an event, in the form of the doorbell record's second word.
    void arm(uint32_t arm_word);

    // Where the arming register is plain memory, the card looks for requests in the doorbell
    // record, from the first call on. The second follows a write to that register.
    void watch_arm_word();
    void read_arm_word();

    Ring& ring() { return ring_; }

protected:
    static constexpr uint32_t index_mask = 0xffffff;

    virtual void write_error(const Origin& origin, Direction direction, Syndrome syndrome) = 0;
    virtual void publish_held() {}
    virtual bool arms_for_any_completion(uint32_t command) const = 0;

    // Takes the index of the next CQE. Returns nothing if the ring is full or has been unmapped.
    std::optional<uint32_t> claim();
    // Writes a CQE at the end of its slot, which may be longer. The last byte holds the owner bit,
    // so it is written last.
    void write(uint32_t index, Bytes content, Direction direction);
    bool odd_lap(uint32_t index) const { return (index & ring_.count()) != 0; }

    Ring ring_;
    Clock& clock_;
    uint32_t consumer_index_mask_ = index_mask;  // The bits that are compared.

private:
    uint32_t number_;
    uint32_t produced_ = 0;
    bool ignores_overrun_ = false;
    bool overrun_ = false;
    std::function<void()> raise_event_;
    std::optional<uint32_t> armed_;  // The arm word of the request that is waiting.
    std::optional<uint32_t> answered_sequence_;
};

// The checksum comes with the index of the WQE or, on a striding RQ, of the first stride.
enum class MiniCqeFormat : uint8_t { hash, checksum };

struct Compression {
    unsigned longest = 0;
    MiniCqeFormat format = MiniCqeFormat::hash;
};

std::unique_ptr<CompletionQueue> make_mlx4_cq(uint32_t number, const Ring& ring, Clock& clock);
std::unique_ptr<CompletionQueue> make_mlx5_cq(uint32_t number, const Ring& ring, Clock& clock,
                                              Compression compression, Chance& chance);

}  // namespace mlxq::sim
