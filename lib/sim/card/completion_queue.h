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

// The descriptor that a completion is for.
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
    bool sees_tunnels;  // The completion describes a tunnel's inner headers.

    bool is_tunnel() const { return sees_tunnels && headers.is_vxlan; }
    const Layer& described() const { return is_tunnel() ? headers.inner : headers.outer; }
};

// How it was written to the queue's buffers.
struct Placement {
    uint32_t length;
    bool vlan_stripped;
    bool has_bad_fcs = false;
};

class CompletionQueue {
public:
    CompletionQueue(uint32_t number, const Ring& ring, Clock& clock)
        : ring_(ring), clock_(clock), number_(number) {}
    virtual ~CompletionQueue() = default;

    virtual void received(const Origin& origin, const Arrival& arrival, Placement placement) = 0;
    virtual void sent(const Origin& origin, uint8_t opcode) = 0;
    void failed(const Origin& origin, Direction direction, const DescriptorError& error);

    // Ends a round of work: publishes what was held back, and raises the event if it is armed.
    void finish();

    // Entries that the program has not yet said that it has read.
    uint32_t backlog() const;

    void ignore_overrun() { ignores_overrun_ = true; }
    void send_events_to(std::function<void()> raise);
    // The arming doorbell, which all of a context's queues share, was written.
    void read_arm_record();

    Ring& ring() { return ring_; }

protected:
    static constexpr uint32_t index_mask = 0xffffff;

    virtual void write_error(const Origin& origin, Direction direction, Syndrome syndrome) = 0;
    virtual void publish_held() {}
    virtual bool arms_for_any_completion(uint32_t command) const = 0;

    // The index of the next entry, unless the ring is full or gone.
    std::optional<uint32_t> claim();
    // Fills the end of an entry; its last byte, which passes ownership, goes last.
    void write(uint32_t index, Bytes content, Direction direction);
    bool odd_lap(uint32_t index) const { return (index & ring_.count()) != 0; }

    Ring ring_;
    Clock& clock_;
    uint32_t record_mask_ = index_mask;  // The bits of the consumer index that are compared.

private:
    uint32_t number_;
    uint32_t produced_ = 0;
    bool ignores_overrun_ = false;
    bool overrun_ = false;
    std::function<void()> raise_event_;
    std::optional<uint32_t> armed_;  // The arm record.
    std::optional<uint32_t> answered_sequence_;
};

enum class MiniFormat : uint8_t { hash, checksum };

struct Compression {
    unsigned longest = 0;
    MiniFormat format = MiniFormat::hash;
};

std::unique_ptr<CompletionQueue> make_mlx4_cq(uint32_t number, const Ring& ring, Clock& clock);
std::unique_ptr<CompletionQueue> make_mlx5_cq(uint32_t number, const Ring& ring, Clock& clock,
                                              Compression compression, Chance& chance);

}  // namespace mlxq::sim
