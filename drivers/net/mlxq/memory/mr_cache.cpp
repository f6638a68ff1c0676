#include "mr_cache.h"

#include <rte_eal_memconfig.h>

#include <set>

#include "host/privileges.h"

namespace mlxq {
namespace {

constexpr const char* callback_name = "net_mlxq";

// DPDK does not wait for a mempool callback that is running when it is unregistered. So there is
// one for the whole process, which stays, and a cache leaves this list before it goes.
std::mutex caches_mutex;
std::set<MrCache*> caches;

// While it is held, no page comes to a heap or leaves one.
using HeapLock = EalLock<rte_mcfg_mem_read_lock, rte_mcfg_mem_read_unlock>;

bool any_covers(const auto& pieces, Extent extent) {
    return std::ranges::any_of(pieces,
                               [&](const auto& each) { return each.extent.covers(extent); });
}

// Takes the pages out of the pieces, which keep their order. For want of memory it may lose the
// upper part of a piece, but never the MR, which the lower part then holds.
template <typename Piece>
void cut_out(std::vector<Piece>& pieces, Extent pages) noexcept {
    for (size_t index = 0; index < pieces.size(); ++index) {
        Extent& extent = pieces[index].extent;
        if (!extent.overlaps(pages)) {
            continue;
        }
        const Extent lower{extent.start, pages.start};
        const Extent upper{pages.end, extent.end};
        extent = lower.start < lower.end ? lower : upper;
        if (lower.start < lower.end && upper.start < upper.end) {
            guarded("freeing pages", [&] {
                pieces.insert(pieces.begin() + index + 1, {upper, pieces[index].mr});
            });
        }
    }
    std::erase_if(pieces, [](const Piece& each) { return each.extent.start >= each.extent.end; });
}

}  // namespace

MrCache::MrCache(const Device& device, MrTable& table) : device_(device), table_(table) {
    if (rte_mempool_event_callback_register(on_pool_event, nullptr) != 0 && rte_errno != EEXIST) {
        throw Error(rte_errno, "cannot follow mempools: %s", rte_strerror(rte_errno));
    }
    const std::scoped_lock lock(caches_mutex);
    caches.insert(this);
    // With --legacy-mem or --no-huge this is refused, and EAL's own memory is never unmapped.
    hears_of_frees_ = rte_mem_event_callback_register(callback_name, on_memory_event, this) == 0;
    if (!hears_of_frees_ && rte_errno != ENOTSUP) {
        caches.erase(this);
        throw Error(rte_errno, "cannot follow EAL's memory: %s", rte_strerror(rte_errno));
    }
}

MrCache::~MrCache() {
    rte_mem_event_callback_unregister(callback_name, this);
    const std::scoped_lock lock(caches_mutex);
    caches.erase(this);
}

MrCache::Piece MrCache::register_extent(Extent extent) const {
    return {extent, device_.register_memory(reinterpret_cast<void*>(extent.start),
                                            extent.end - extent.start)};
}

// Mempools

bool MrCache::has_pool(const rte_mempool& pool) {
    const std::scoped_lock lock(mutex_);
    return pools_.contains(&pool);
}

// Registers all the extents that are new, or none.
void MrCache::register_pool(const rte_mempool& pool, const std::vector<Extent>& extents) {
    const std::scoped_lock lock(mutex_);
    const auto known = pools_.find(&pool);
    Pieces pieces = known != pools_.end() ? known->second : Pieces();
    for (const Extent& extent : extents) {
        if (known == pools_.end() || !any_covers(known->second, extent)) {
            pieces.push_back(register_extent(extent));
        }
    }
    if (!pieces.empty()) {
        pools_[&pool] = std::move(pieces);
    }
}

std::optional<uint32_t> MrCache::add_pool(rte_mempool& pool) {
    register_pool(pool, extents_of(pool));
    update_table();
    const std::scoped_lock lock(mutex_);
    const auto known = pools_.find(&pool);
    if (known == pools_.end() || known->second.size() != 1 || pool.populated_size != pool.size) {
        return {};
    }
    return known->second.front().mr->lkey;
}

void MrCache::remove_pool(const rte_mempool* pool) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const auto gone = pools_.extract(pool)) {
        publish();
    }
}

// A pool that fails here is tried again by its first packet, which then says why.
void MrCache::register_if_possible(rte_mempool& pool) noexcept try {
    if ((pool.flags & RTE_MEMPOOL_F_NON_IO) == 0 && pool.populated_size == pool.size &&
        !has_pool(pool)) {
        register_pool(pool, extents_of(pool));
    }
} catch (const std::exception& error) {
    log(RTE_LOG_INFO, "the pool '%s' is left to its first packet: %s", pool.name, error.what());
}

// Under a limit on locked memory, a pool that is never sent from could take what a queue needs.
void MrCache::follow_pools() noexcept {
    follows_new_pools_ = !locked_memory_limit();
    add_new_pools();
}

void MrCache::add_new_pools() noexcept {
    if (follows_new_pools_) {
        for_each_pool([this](rte_mempool& pool) { register_if_possible(pool); });
        update_table();
    }
}

// A pool of pinned buffers is announced before it has been given them.
void MrCache::on_pool_event(rte_mempool_event event, rte_mempool* pool, void*) {
    const std::scoped_lock lock(caches_mutex);
    for (MrCache* cache : caches) {
        if (event == RTE_MEMPOOL_EVENT_DESTROY) {
            cache->remove_pool(pool);
        } else if (cache->follows_new_pools_ && !has_pinned_buffers(*pool)) {
            cache->register_if_possible(*pool);
            cache->update_table();
        }
    }
}

bool MrCache::register_pool_around(Extent buffer, bool pinned) {
    bool found = false;
    for_each_pool([&](rte_mempool& pool) {
        if (found || has_pinned_buffers(pool) != pinned || (pinned && has_pool(pool))) {
            return;
        }
        const std::vector<Extent> extents = extents_of(pool);
        found = std::ranges::any_of(extents, [&](Extent each) { return each.covers(buffer); });
        if (found) {
            register_pool(pool, extents);
        }
    });
    return found;
}

// EAL's heaps

// Without memory events, nobody would say when an external heap is removed.
std::optional<HeapPages> MrCache::followed_heap_around(Extent buffer) const {
    const std::optional<HeapPages> heap = heap_pages_around(buffer);
    return heap && (hears_of_frees_ || !heap->is_external) ? heap : std::nullopt;
}

// Returns the pages around the buffer that have no MR yet. They overlap neighbouring heap MRs by 64
// KiB, so that a buffer on the border lies in one MR.
Extent MrCache::unregistered_around(Extent buffer, const HeapPages& heap) const {
    if (locked_memory_limit()) {
        return buffer.rounded_within(std::max<size_t>(heap.page_size, RTE_PGSIZE_2M), heap.extent);
    }
    Extent stretch = heap.extent;
    const auto stop_at = [&](const Pieces& pieces, size_t overlap) {
        for (const auto& [extent, mr] : pieces) {
            if (extent.start < buffer.start) {
                stretch.start =
                    std::max(stretch.start, std::min(extent.end - overlap, buffer.start));
            }
            if (extent.end > buffer.end) {
                stretch.end = std::min(stretch.end, std::max(extent.start + overlap, buffer.end));
            }
        }
    };
    for (const auto& [pool, pieces] : pools_) {
        stop_at(pieces, 0);
    }
    stop_at(heap_, UINT16_MAX);  // No mbuf holds more.
    return stretch.rounded_within(heap.page_size, heap.extent);
}

bool MrCache::register_heap_around(Extent buffer) {
    const HeapLock heap_lock;
    const std::optional<HeapPages> heap = followed_heap_around(buffer);
    const std::scoped_lock lock(mutex_);
    if (heap && !any_covers(heap_, buffer)) {
        heap_.push_back(register_extent(unregistered_around(buffer, *heap)));
    }
    return heap.has_value();
}

void MrCache::forget_pages(Extent pages) noexcept {
    const std::scoped_lock lock(mutex_);
    cut_out(heap_, pages);
    // What is left of a stretch serves nothing if an older one covers it.
    for (size_t index = heap_.size(); index-- != 0;) {
        if (any_covers(std::span(heap_).first(index), heap_[index].extent)) {
            heap_.erase(heap_.begin() + index);
        }
    }
    // A program may free a pinned pool's buffers before the pool, and a process that has not
    // loaded the driver frees a pool unheard.
    for (auto& [pool, pieces] : pools_) {
        cut_out(pieces, pages);
    }
    std::erase_if(pools_, [](const auto& pool) { return pool.second.empty(); });
    publish();
}

// The primary hears of a free in any process, before the pages are unmapped.
void MrCache::on_memory_event(rte_mem_event event, const void* start, size_t length, void* self) {
    if (event == RTE_MEM_EVENT_FREE) {
        static_cast<MrCache*>(self)->forget_pages(Extent::at(start, length));
    }
}

// rte_dev_dma_map

// Heap memory can be sent whether it is mapped or not, so it gets an MR that the heap owns and that
// an unmap leaves in place. This takes no HeapLock: the pages are the caller's, which may be one of
// EAL's memory callbacks.
void MrCache::dma_map(Extent extent) {
    const std::optional<HeapPages> heap = followed_heap_around(extent);
    std::unique_lock lock(mutex_);
    if (heap && !any_covers(heap_, extent)) {
        heap_.push_back(register_extent(extent.rounded_within(heap->page_size, heap->extent)));
    }
    if (!heap || heap->is_external) {
        const auto shared = std::ranges::find_if(
            heap_, [&](const Piece& each) { return each.extent.covers(extent); });
        Mapping mapping{heap ? Piece{extent, shared->mr} : register_extent(extent)};
        for (const Mapping& older : mappings_) {
            if (older.piece.extent.overlaps(extent)) {
                mapping.borrowed.push_back(older.piece.mr);
            }
        }
        mappings_.push_back(std::move(mapping));
    }
    lock.unlock();
    update_table();
}

// Undoes the call that had these arguments or, if none had, all that it overlaps.
void MrCache::dma_unmap(Extent extent) noexcept {
    const std::scoped_lock lock(mutex_);
    const auto same = std::find_if(mappings_.rbegin(), mappings_.rend(), [&](const Mapping& each) {
        return each.piece.extent == extent;
    });
    if (same != mappings_.rend()) {
        mappings_.erase(std::prev(same.base()));
    } else {
        std::erase_if(mappings_,
                      [&](const Mapping& each) { return each.piece.extent.overlaps(extent); });
    }
    publish();
}

// Lookups

std::vector<MrRange> MrCache::ranges_by_precedence() const {
    std::vector<MrRange> ranges;
    const auto add = [&](const Piece& piece) {
        ranges.push_back({piece.extent.start, piece.extent.end, piece.mr->lkey});
    };
    for (const auto& [pool, pieces] : pools_) {
        std::ranges::for_each(pieces, add);
    }
    std::ranges::for_each(heap_, add);
    std::ranges::for_each(mappings_, add, &Mapping::piece);
    return ranges;
}

// An empty table is slow but safe: the next packet asks, and fills it again.
void MrCache::publish() noexcept try {
    table_.publish(ranges_by_precedence());
} catch (const std::bad_alloc&) {
    table_.publish_nothing();
}

// Publishes, and gives the table more of EAL's memory if it needs that. No lock may be held.
void MrCache::update_table() noexcept try {
    MrTableWriter::Storage storage;
    std::unique_lock lock(mutex_);
    publish();
    if (const size_t capacity = table_.wanted_capacity()) {
        lock.unlock();
        storage = MrTableWriter::allocate(capacity);
        lock.lock();
        table_.grow_into(storage, capacity);
        publish();
    }
} catch (const std::exception& error) {
    log(RTE_LOG_INFO, "the MR table cannot grow, so sending is slow: %s", error.what());
}

std::optional<uint32_t> MrCache::lkey_of(Extent buffer) {
    const std::scoped_lock lock(mutex_);
    for (const MrRange& range : ranges_by_precedence()) {
        if (Extent{range.start, range.end}.covers(buffer)) {
            return range.lkey;
        }
    }
    return {};
}

// Pinned pools come last, because looking into one means reading all its mbufs.
MrRange MrCache::add_buffer(Extent buffer) {
    std::optional<uint32_t> lkey = lkey_of(buffer);
    if (!lkey && (register_pool_around(buffer, false) || register_heap_around(buffer) ||
                  register_pool_around(buffer, true))) {
        lkey = lkey_of(buffer);
    }
    if (!lkey) {
        throw Error(EFAULT,
                    "the buffer at %#zx is in no mempool, nor in a heap that mlxq can follow; give "
                    "its memory to rte_dev_dma_map",
                    buffer.start);
    }
    update_table();
    return {buffer.start, buffer.end, *lkey};
}

}  // namespace mlxq
