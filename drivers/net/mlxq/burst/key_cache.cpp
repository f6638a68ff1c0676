#include "key_cache.h"

namespace mlxq {

void KeyCache::forget() {
    seen_epoch_ = epoch_->load(std::memory_order_acquire);
    latest_ = {};
    recent_.fill({});
}

bool KeyCache::search(uintptr_t address, uint32_t length) {
    for (const Region& region : recent_) {
        if (region.covers(address, length)) {
            latest_ = region;
            return true;
        }
    }
    const Region region = host::find_region(port_, address, length);
    if (!region.covers(address, length)) {
        return false;
    }
    latest_ = recent_[next_victim_++ % recent_.size()] = region;
    return true;
}

}  // namespace mlxq
