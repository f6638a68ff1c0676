#pragma once

#include <array>
#include <atomic>

#include "host.h"

namespace mlxq {

// The memory keys that a queue used last.
class KeyCache {
public:
    // The port advances `epoch` before it gives up a key.
    void attach(uint16_t port, const std::atomic<uint32_t>* epoch) {
        port_ = port;
        epoch_ = epoch;
        forget();
    }

    // Call once a burst: a buffer that the burst holds cannot lose its key meanwhile.
    void drop_stale_keys() {
        if (epoch_->load(std::memory_order_acquire) != seen_epoch_) [[unlikely]] {
            forget();
        }
    }

    const Region& latest() const { return latest_; }

    // Makes the buffer's region the latest. False if it cannot be registered.
    bool select(uintptr_t address, uint32_t length) {
        return latest_.covers(address, length) || search(address, length);
    }

private:
    void forget();
    bool search(uintptr_t address, uint32_t length);

    Region latest_;
    const std::atomic<uint32_t>* epoch_ = nullptr;
    uint32_t seen_epoch_ = 0;
    uint16_t port_ = 0;
    uint16_t next_victim_ = 0;
    std::array<Region, 16> recent_;
};

}  // namespace mlxq
