// What every Rx and Tx ring has. A ring lies in EAL's memory, and a direct ring is plain data, so a
// secondary process can run its bursts. Indices run freely, and are masked where they are used.
#pragma once

#include <rte_mbuf.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "counters.h"
#include "lkey_cache.h"

namespace mlxq {

// Marks a query that reads the indices of a burst on another thread without a lock, as the stock
// drivers do. Its answer may be stale, but stays within the ring.
#define MLXQ_RACY_QUERY [[gnu::no_sanitize_thread]]

enum class State : uint8_t { stopped, running, failed };

struct Ring {
    std::atomic<State> state = State::stopped;
    Direction direction = Direction::rx;
    uint16_t port = 0;
    uint16_t queue = 0;

    // The card owns the mbufs from `tail` up to `head`.
    uint32_t mask = 0;
    uint32_t head = 0;
    uint32_t tail = 0;
    rte_mbuf** mbufs = nullptr;

    Counters counters;
    LkeyCache lkeys;

    // Only bursts may write the counters, so a reset of the statistics moves this baseline instead.
    Totals baseline{};
    uint64_t retry_at = 0;  // The TSC value at which a failed queue is next reset.

    // These are what the application gave at queue set-up.
    uint64_t offloads = 0;
    uint32_t descriptors = 0;
    bool deferred_start = false;

    unsigned size() const { return mask + 1; }
    unsigned until_end(uint32_t index) const { return size() - (index & mask); }

    // Adds what the queue has counted since its statistics were reset.
    void add_counts(Totals& totals) const;
    void reset_statistics();

    // A burst must not touch the ring if this is false. It tries to reset a queue that has failed.
    bool is_usable() {
        return likely(state.load(std::memory_order_acquire) == State::running) || recover();
    }

    // Logs an error, and marks the queue for the next burst to reset.
    [[gnu::cold]] void fail(const char* what, unsigned code, unsigned vendor_code);

private:
    [[gnu::cold]] bool recover();
};

}  // namespace mlxq
