#pragma once

#include <map>
#include <mutex>

#include "device/device.h"
#include "extents.h"
#include "mr_table_writer.h"

namespace mlxq {

// A port's MRs. Each has an owner, and goes when that does, whatever overlaps it:
//
//   Owner                       Registered                     Deregistered
//   a mempool                   at a start, or as it is made   when the pool is freed
//   a stretch of an EAL heap    by its first packet            when its last page is freed
//   a rte_dev_dma_map call      by the call                    by rte_dev_dma_unmap
//
// Where MRs overlap, the one that is higher in this list serves; among stretches and among
// mappings, the older does. A buffer thus gets an lkey that lasts at least as long as the buffer
// does. Any thread may call these methods.
class MrCache {
public:
    MrCache(const Device& device, MrTable& table);
    ~MrCache();

    // Returns the pool's lkey, if one serves all the mbufs that it will ever have.
    std::optional<uint32_t> add_pool(rte_mempool& pool);
    void remove_pool(const rte_mempool* pool) noexcept;

    // Registers what it can of the pools that exist, and from now on of those that are made.
    void follow_pools() noexcept;
    // For pools of which this process has had no event.
    void add_new_pools() noexcept;

    void dma_map(Extent extent);
    void dma_unmap(Extent extent) noexcept;

    // Registers the memory of the buffer's owner, and throws if it has none.
    MrRange add_buffer(Extent buffer);

private:
    using Mr = std::shared_ptr<ibv_mr>;

    // A part of an MR whose pages are still those that were registered.
    struct Piece {
        Extent extent;
        Mr mr;
    };
    using Pieces = std::vector<Piece>;

    // Its buffers may be sent with the lkeys of the older mappings that overlap it, so it keeps
    // those MRs too.
    struct Mapping {
        Piece piece;
        std::vector<Mr> borrowed;
    };

    static void on_memory_event(rte_mem_event event, const void* start, size_t length, void* self);
    static void on_pool_event(rte_mempool_event event, rte_mempool* pool, void*);

    // These must be called without `mutex_`.
    std::optional<HeapPages> followed_heap_around(Extent buffer) const;
    bool has_pool(const rte_mempool& pool);
    void register_pool(const rte_mempool& pool, const std::vector<Extent>& extents);
    void register_if_possible(rte_mempool& pool) noexcept;
    bool register_pool_around(Extent buffer, bool pinned);
    bool register_heap_around(Extent buffer);
    void forget_pages(Extent pages) noexcept;
    std::optional<uint32_t> lkey_of(Extent buffer);
    void update_table() noexcept;

    // These need it held.
    Piece register_extent(Extent extent) const;
    Extent unregistered_around(Extent buffer, const HeapPages& heap) const;
    std::vector<MrRange> ranges_by_precedence() const;
    void publish() noexcept;

    const Device& device_;
    bool hears_of_frees_ = false;
    std::atomic<bool> follows_new_pools_ = false;

    // EAL calls back with its own locks held, so nothing under this one may take any of them.
    std::mutex mutex_;
    std::map<const rte_mempool*, Pieces> pools_;
    Pieces heap_;                    // Oldest first.
    std::vector<Mapping> mappings_;  // Oldest first.
    MrTableWriter table_;
};

}  // namespace mlxq
