// A spinlock for short, rarely contended sections. Unlocking a mutex is an atomic operation that
// waits for every earlier store, including the frame that was just written for the card or the
// peer. Unlocking this is a plain store.
#pragma once

#include <rte_pause.h>

#include <atomic>
#include <thread>

namespace mlxq::msg {

class BriefLock {
public:
    void lock() {
        if (!try_lock()) [[unlikely]] {
            wait();
        }
    }
    bool try_lock() { return !is_held_.exchange(true, std::memory_order_acquire); }
    void unlock() { is_held_.store(false, std::memory_order_release); }

    bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) > 0; }

private:
    // It spins, then yields, and ends by sleeping: the holder may need this CPU, and have a lower
    // priority.
    [[gnu::noinline]] void wait() {
        constexpr unsigned patience = 128;
        ++waiters_;
        for (unsigned looks = 0; is_held_.load(std::memory_order_relaxed) || !try_lock(); ++looks) {
            if (looks < patience) {
                rte_pause();
            } else if (looks < 2 * patience) {
                std::this_thread::yield();
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds(1));
            }
        }
        --waiters_;
    }

    std::atomic<bool> is_held_ = false;
    std::atomic<unsigned> waiters_ = 0;
};

}  // namespace mlxq::msg
