#include "registry.h"

#include <algorithm>

namespace mlxq {
namespace {

constexpr const char* callback_name = "net_mlxq";

Region region_of(const std::pair<const Extent, Owned<ibv_mr>>& entry) {
    return {entry.first.start, entry.first.end, entry.second->lkey};
}

}  // namespace

Registry::Registry(ibv_pd* domain, std::atomic<uint32_t>& epoch) : domain_(domain), epoch_(epoch) {
    if (rte_mempool_event_callback_register(on_pool_event, this) != 0) {
        throw Error(rte_errno, "cannot follow mempools: %s", rte_strerror(rte_errno));
    }
    // With --legacy-mem or --no-huge this is refused, and EAL's own memory is never unmapped.
    hears_of_frees_ = rte_mem_event_callback_register(callback_name, on_memory_event, this) == 0;
    if (!hears_of_frees_ && rte_errno != ENOTSUP) {
        const int code = rte_errno;
        rte_mempool_event_callback_unregister(on_pool_event, this);
        throw Error(code, "cannot follow EAL's memory: %s", rte_strerror(code));
    }
}

Registry::~Registry() {
    rte_mem_event_callback_unregister(callback_name, this);
    rte_mempool_event_callback_unregister(on_pool_event, this);
}

std::vector<Region> Registry::add(rte_mempool& pool) {
    std::vector<Region> regions;
    for (const Extent& extent : extents_of(pool)) {
        regions.push_back(add(extent));
    }
    return regions;
}

Region Registry::add(Extent extent) {
    const std::scoped_lock lock(mutex_);
    auto entry = regions_.find(extent);
    if (entry == regions_.end()) {
        char action[64];
        snprintf(action, sizeof action, "register %zu KiB of packet memory",
                 (extent.end - extent.start) / 1024);
        ibv_mr* region = ibv_reg_mr(domain_, reinterpret_cast<void*>(extent.start),
                                    extent.end - extent.start, IBV_ACCESS_LOCAL_WRITE);
        entry = regions_.emplace(extent, own(region, action)).first;
    }
    return region_of(*entry);
}

Region Registry::find(Extent buffer) {
    {
        const std::scoped_lock lock(mutex_);
        const auto before =
            std::reverse_iterator(regions_.upper_bound({buffer.start, UINTPTR_MAX}));
        const auto entry = std::find_if(before, regions_.rend(), [&](const auto& candidate) {
            return candidate.first.covers(buffer);
        });
        if (entry != regions_.rend()) {
            return region_of(*entry);
        }
    }
    if (const std::optional<Extent> extent = extent_around(buffer, hears_of_frees_)) {
        return add(*extent);
    }
    throw Error(EFAULT,
                "the buffer at %#zx is in no mempool, nor in a heap that mlxq can follow; give its "
                "memory to rte_dev_dma_map",
                buffer.start);
}

template <typename Condition>
void Registry::remove_if(Condition condition) {
    const std::scoped_lock lock(mutex_);
    for (auto entry = regions_.begin(); entry != regions_.end();) {
        if (condition(entry->first)) {
            epoch_.fetch_add(1, std::memory_order_release);
            entry = regions_.erase(entry);
        } else {
            ++entry;
        }
    }
}

void Registry::remove(Extent extent) {
    remove_if([&](const Extent& region) { return region.overlaps(extent); });
}

void Registry::on_memory_event(rte_mem_event event, const void* start, size_t length, void* self) {
    if (event == RTE_MEM_EVENT_FREE) {
        const auto address = reinterpret_cast<uintptr_t>(start);
        static_cast<Registry*>(self)->remove({address, address + length});
    }
}

// Larger regions that hold the pool have other users, and another end.
void Registry::on_pool_event(rte_mempool_event event, rte_mempool* pool, void* self) {
    if (event == RTE_MEMPOOL_EVENT_DESTROY) {
        guarded(pool->name, [&] {
            const std::vector<Extent> extents = extents_of(*pool);
            static_cast<Registry*>(self)->remove_if([&](const Extent& region) {
                const auto after = std::upper_bound(extents.begin(), extents.end(),
                                                    Extent{region.start, UINTPTR_MAX});
                return after != extents.begin() && std::prev(after)->covers(region);
            });
        });
    }
}

}  // namespace mlxq
