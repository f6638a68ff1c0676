#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "burst/host.h"
#include "device/handles.h"
#include "extents.h"

namespace mlxq {

// A port's registered memory. It gives a key up when DPDK frees the memory, and advances `epoch`
// first, so that no queue uses the key again. Any thread may call it.
class Registry {
public:
    Registry(ibv_pd* domain, std::atomic<uint32_t>& epoch);
    ~Registry();
    Registry(const Registry&) = delete;
    Registry& operator=(const Registry&) = delete;

    // Returns the pool's regions.
    std::vector<Region> add(rte_mempool& pool);
    Region add(Extent extent);
    void remove(Extent extent);

    // Registers what it must, and throws if the buffer's lifetime cannot be followed.
    Region find(Extent buffer);

private:
    static void on_memory_event(rte_mem_event event, const void* start, size_t length, void* self);
    static void on_pool_event(rte_mempool_event event, rte_mempool* pool, void* self);

    template <typename Condition>
    void remove_if(Condition condition);

    ibv_pd* domain_;
    std::atomic<uint32_t>& epoch_;
    bool hears_of_frees_ = false;

    // EAL calls back with its own locks held, so nothing under this one may call EAL.
    std::mutex mutex_;
    std::map<Extent, Owned<ibv_mr>> regions_;
};

}  // namespace mlxq
