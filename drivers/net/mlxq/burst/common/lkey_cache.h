#pragma once

#include <rte_branch_prediction.h>

#include "slow_path.h"

namespace mlxq {

// The entry of the port's MR table that a queue used last. Most packets lie in the same one.
class LkeyCache {
public:
    void attach(uint16_t port, const MrTable* table) {
        port_ = port;
        table_ = table;
        forget();
    }

    // Call once a burst: a buffer that the burst holds cannot lose its lkey meanwhile.
    void drop_stale_lkey() {
        if (table_->version.load(std::memory_order_acquire) != seen_version_) [[unlikely]] {
            forget();
        }
    }

    const MrRange& latest() const { return latest_; }

    // Makes the buffer's range the latest. False if the buffer cannot be registered.
    bool select(uintptr_t address, uint32_t length) {
        return likely(latest_.covers(address, length)) || search(address, length);
    }

private:
    void forget();
    bool search(uintptr_t address, uint32_t length);

    MrRange latest_;
    const MrTable* table_ = nullptr;
    uint32_t seen_version_ = 0;
    uint16_t port_ = 0;
};

}  // namespace mlxq
