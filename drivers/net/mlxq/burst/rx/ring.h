#pragma once

#include "burst/common/cq.h"
#include "burst/common/mbuf_fields.h"
#include "burst/common/ring.h"

namespace mlxq {

// The Rx offloads that take a queue off its fastest path, as bits that a burst tests all at once.
// Control code changes them while bursts run.
class SlowOffloads {
public:
    enum : uint8_t {
        scatter = 1 << 0,
        crc = 1 << 1,
        timestamp = 1 << 2,
        mark = 1 << 3,
        stripped_vlan = 1 << 4,  // The card may have stripped a tag.
        strip_vlan = 1 << 5,     // The driver strips it.
        filter_vlan = 1 << 6,
    };

    uint8_t get() const { return state_.load(std::memory_order_relaxed).on; }
    void clear() { state_ = State{}; }
    void set(uint8_t offload, bool on);

    // Turns an offload off after this many more frames, as those that wait may still need it.
    void end_after(uint8_t offload, unsigned frames);
    void count_frames(unsigned frames);

private:
    struct alignas(uint32_t) State {
        uint8_t on;
        uint8_t ending;
        uint16_t frames_until_end;
    };

    template <typename Change>
    void change(Change change);

    std::atomic<State> state_{};
};

// A CQE's flow tag is the rule's mark plus one, so that unmarked packets read as 0.
constexpr uint32_t flag_tag = 0xffffff;
constexpr uint32_t mark_limit = 0xfffff0;

// An Rx WQE is just data segments: one, or a power of two of them with scatter. WQE i receives one
// frame, into mbufs[i] and then into its `more_mbufs`. The card completes WQEs in order.
struct alignas(RTE_CACHE_LINE_SIZE) RxRing : Ring {
    SlowOffloads slow_offloads;
    uint8_t log_segments = 0;
    uint16_t buffer_size = 0;  // With the headroom, which only a frame's first buffer keeps.
    uint32_t refill_threshold = 0;

    // If not 0, every buffer lies this far from its mbuf, and every data segment holds the pool's
    // one lkey. A refill then writes only addresses.
    uint32_t buffer_offset = 0;
    rte_mempool* pool = nullptr;
    uint8_t* segments = nullptr;  // The card's WQEs, or the SGEs of verbs.
    RearmData rearm{};

    rte_mbuf** more_mbufs = nullptr;  // An entry is null once a frame has taken it.
    const uint64_t* allowed_vlans = nullptr;
    uint64_t timestamp_flag = 0;
    int timestamp_offset = 0;

    unsigned empty_wqes() const { return size() - (head - tail); }

    rte_mbuf** more_mbufs_of(uint32_t index) const {
        return more_mbufs + (index & mask) * ((1U << log_segments) - 1);
    }

    // Drops the frame at `tail`, which did not fit or is damaged. The queue carries on.
    void drop_frame() {
        rte_mempool_put(pool, mbufs[tail++ & mask]);
        counters(Count::errors).add(1);
    }

    // Call this only once the card has let go of the ring.
    void free_buffers();
};

// What a burst took from a run of CQEs.
struct Taken {
    uint32_t packets;
    uint32_t bytes;
};

struct DirectRxRing : RxRing {
    Cq cq;
    rte_be32_t* doorbell_record = nullptr;
    uint32_t session_position = 0;  // Packets taken from the compressed session at `cq.index`.
    uint32_t type_mask = 0;         // The bits of the type table's index that this queue reports.
    bool with_hash = false;

    // A session's CQEs stay in the CQ until its last packet is taken. Its WQEs must wait as long,
    // or the CQ could overflow.
    unsigned refillable_wqes() const { return empty_wqes() - session_position; }
};

}  // namespace mlxq
