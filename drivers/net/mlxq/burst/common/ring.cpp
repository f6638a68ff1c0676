#include "ring.h"

#include <rte_cycles.h>

#include <bit>

#include "base/dpdk.h"

namespace mlxq {

void Ring::add_counts(Totals& totals) const {
    for (size_t count = 0; count < totals.size(); ++count) {
        totals[count] += counters[count].get() - baseline[count];
    }
}

void Ring::reset_statistics() {
    for (size_t count = 0; count < baseline.size(); ++count) {
        baseline[count] = counters[count].get();
    }
}

void Ring::fail(const char* what, unsigned code, unsigned vendor_code) {
    counters(Count::resets).add(1);
    // A queue that keeps failing must not flood the log.
    const uint64_t failures = counters(Count::resets).get();
    if (failures <= 8 || std::has_single_bit(failures)) {
        log(RTE_LOG_ERR, "port %u %s queue %u failed with %s %#x (vendor code %#x); resetting it",
            port, direction == Direction::rx ? "Rx" : "Tx", queue, what, code, vendor_code);
    }
    retry_at = 0;
    state.store(State::failed, std::memory_order_release);
}

bool Ring::recover() {
    constexpr unsigned retries_per_second = 10;
    if (state.load(std::memory_order_acquire) == State::failed && rte_rdtsc() >= retry_at) {
        slow_path::reset_queue(port, direction, queue);
        retry_at = rte_rdtsc() + rte_get_tsc_hz() / retries_per_second;
    }
    return state.load(std::memory_order_acquire) == State::running;
}

}  // namespace mlxq
