#include "lkey_cache.h"

namespace mlxq {

void LkeyCache::forget() {
    seen_version_ = table_->version.load(std::memory_order_acquire);
    latest_ = {};
}

bool LkeyCache::search(uintptr_t address, uint32_t length) {
    latest_ = table_->find(address, length);
    if (latest_.end != 0) [[likely]] {
        return true;
    }
    latest_ = slow_path::register_buffer(port_, address, length);
    return latest_.covers(address, length);
}

}  // namespace mlxq
