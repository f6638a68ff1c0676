#pragma once

#include <optional>

#include "ring.h"

namespace mlxq {

struct VerbsRx;

// Work that only some queues do. A burst tests for all of it at once.
namespace extra {
constexpr uint8_t scatter = 1 << 0;
constexpr uint8_t crc = 1 << 1;
constexpr uint8_t timestamp = 1 << 2;
constexpr uint8_t mark = 1 << 3;
constexpr uint8_t stripped_vlan = 1 << 4;  // The card may have taken a tag off.
constexpr uint8_t strip_vlan = 1 << 5;     // The driver does.
constexpr uint8_t filter_vlan = 1 << 6;
}  // namespace extra

// A queue's extras, which control code changes while bursts run.
class Extras {
public:
    uint8_t get() const { return state_.load(std::memory_order_relaxed).on; }
    void clear() { state_ = State{}; }
    void set(uint8_t extra, bool on);

    // For what the card has stopped reporting, but may have reported of frames that still wait.
    void end_after(uint8_t extra, unsigned frames);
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

// A rule's tag is its mark plus one, so that untagged packets read as 0.
constexpr uint32_t flag_tag = 0xffffff;
constexpr uint32_t mark_limit = 0xfffff0;

// What every received mbuf starts with, as it lies in the mbuf.
struct FreshFields {
    uint64_t rearm_data;
    uint64_t flags;
};

// Descriptor i receives one frame: into mbufs[i] and, with scatter, on into its `more_mbufs`.
struct alignas(RTE_CACHE_LINE_SIZE) RxRing : Ring {
    Extras extras;
    uint8_t log_segments = 0;
    uint16_t buffer_size = 0;  // With the headroom, which only a frame's first buffer keeps.
    uint32_t refill_threshold = 0;
    uint32_t group_position = 0;  // Packets already taken from the compressed group at cq.index.

    // If not 0, every buffer lies this far from its mbuf, and every data segment holds the pool's
    // one lkey. A refill then writes only addresses.
    uint32_t buffer_offset = 0;
    rte_mempool* pool = nullptr;
    uint8_t* units = nullptr;  // One for each buffer. On the verbs path they are ibv_sge.
    rte_be32_t* record = nullptr;
    VerbsRx* verbs = nullptr;

    FreshFields fresh{};
    bool hashes = false;
    uint32_t kind_mask = 0;  // The bits of a packet's kind that this queue reports.

    rte_mbuf** more_mbufs = nullptr;  // Null where a frame took one.
    const uint64_t* allowed_vlans = nullptr;
    uint64_t timestamp_flag = 0;
    int timestamp_offset = 0;

    // A group's completions stay in their queue until its last packet is taken.
    unsigned vacancies() const { return size() - (head - tail) - group_position; }

    rte_mbuf** more_mbufs_of(uint32_t index) const {
        return more_mbufs + (index & mask) * ((1U << log_segments) - 1);
    }

    // For any pool, and with what little it has. Advances `head`, and returns by how much.
    unsigned refill_any();

    // Fills a new ring. It can set `buffer_offset` only if one lkey serves the whole pool.
    void fill_first(std::optional<uint32_t> pool_lkey);

    // For the frame at `tail`, which did not fit or is damaged. The queue carries on.
    void drop_frame();

    // Once the card has let go of the ring.
    void free_buffers();
};

}  // namespace mlxq
