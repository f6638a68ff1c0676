#pragma once

#include <rte_pause.h>

#include <atomic>
#include <mutex>

namespace mlxq {

// Verbs cannot look into a CQ without taking from it. So a query of a queue's descriptors, which
// any thread may make, has to take turns with the burst. The providers lock in each call too.
class CqLock {
public:
    void lock() {
        while (is_held_.exchange(true, std::memory_order_acquire))
            [[unlikely]] {
                rte_pause();
            }
    }
    void unlock() { is_held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> is_held_ = false;
};

}  // namespace mlxq
