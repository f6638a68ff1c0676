// What receive and send rings share. A ring is plain data in EAL's memory, so that a secondary
// process can run its bursts. Its indices run freely, and are masked where they are used.
#pragma once

#include <rte_mbuf.h>

#include "barriers.h"
#include "bytes.h"
#include "counters.h"
#include "lkey_cache.h"

namespace mlxq {

// What a direct burst finds in a completion queue's entry.
enum class Entry { none, done, group, bad_frame, failure };

struct CompletionRing {
    uint8_t* entries = nullptr;
    rte_be32_t* record = nullptr;
    uint32_t mask = 0;
    uint32_t log_size = 0;
    uint32_t index = 0;

    // Where an entry is longer than its format, the format comes last.
    template <typename Cqe>
    uint8_t* entry(uint32_t at) const {
        return entries + size_t{at & mask} * Cqe::stride + (Cqe::stride - Cqe::size);
    }

    template <typename Cqe>
    uint32_t length_of(uint32_t at) const {
        return load_be32(entry<Cqe>(at) + Cqe::length_at);
    }

    // Unless the answer is `none`, the entry may be read.
    template <typename Cqe>
    Entry classify(uint32_t at) const {
        const uint8_t* cqe = entry<Cqe>(at);
        const uint8_t seen = __atomic_load_n(cqe + Cqe::size - 1, __ATOMIC_RELAXED);
        if (!Cqe::is_written(seen, at >> log_size)) {
            return Entry::none;
        }
        order_owner_before_completion();
        return Cqe::classify(cqe, seen);
    }

    unsigned until_end() const { return mask + 1 - (index & mask); }

    void release() const {
        order_completions_before_release();
        write_record(record, index & 0xffffff);
    }
};

constexpr unsigned min_descriptors = 8;

enum class State : uint8_t { stopped, running, failed };

struct Ring {
    std::atomic<State> state = State::stopped;
    Direction direction = Direction::rx;
    uint16_t port = 0;
    uint16_t queue = 0;

    // The card owns the descriptors from `tail` up to `head`.
    uint32_t mask = 0;
    uint32_t head = 0;
    uint32_t tail = 0;
    rte_mbuf** mbufs = nullptr;

    CompletionRing cq;
    Counters counters;
    LkeyCache lkeys;

    // Statistics are reset by moving this, as only bursts may write the counters.
    Totals baseline{};
    uint64_t retry_at = 0;

    // As the application set the queue up.
    uint64_t offloads = 0;
    uint32_t descriptors = 0;
    bool deferred_start = false;

    unsigned size() const { return mask + 1; }
    unsigned until_end(uint32_t index) const { return size() - (index & mask); }

    // Adds what the queue has counted since its statistics were reset.
    void add_counts(Totals& totals) const;
    void reset_statistics();

    // False if the burst must not touch the ring.
    bool is_usable() {
        return __builtin_expect(state.load(std::memory_order_acquire) == State::running, 1) ||
               recover();
    }

    // The next burst resets the queue.
    [[gnu::cold]] void fail(const char* what, unsigned code, unsigned vendor_code);

private:
    [[gnu::cold]] bool recover();
};

}  // namespace mlxq
