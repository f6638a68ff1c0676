// Where the memory of a mempool, or of one of EAL's heaps, lies.
#pragma once

#include <rte_mempool.h>

#include <algorithm>
#include <compare>
#include <functional>
#include <optional>
#include <vector>

namespace mlxq {

// The addresses from `start` up to `end`.
struct Extent {
    uintptr_t start;
    uintptr_t end;

    static Extent at(const void* start, size_t length) {
        return {reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start) + length};
    }

    // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0.
    auto operator<=>(const Extent&) const = default;
    bool covers(const Extent& other) const { return start <= other.start && other.end <= end; }
    bool overlaps(const Extent& other) const { return start < other.end && other.start < end; }

    // Grown to multiples of `unit`, but not beyond `limit`.
    Extent rounded_within(size_t unit, const Extent& limit) const {
        return {std::max<uintptr_t>(RTE_ALIGN_FLOOR(start, unit), limit.start),
                std::min<uintptr_t>(RTE_ALIGN_CEIL(end, unit), limit.end)};
    }
};

// Such a pool's buffers lie apart from it, and can be found only by reading every mbuf.
bool has_pinned_buffers(rte_mempool& pool);

// Where the pool's buffers lie, with adjacent pieces joined.
std::vector<Extent> extents_of(rte_mempool& pool);

// No pool can be freed meanwhile, which rte_mempool_walk would allow.
void for_each_pool(const std::function<void(rte_mempool&)>& visit);

struct HeapPages {
    Extent extent;
    size_t page_size;
    bool is_external;
};

// The contiguous pages of a heap around the buffer. Only EAL's memory lock keeps those beyond it.
std::optional<HeapPages> heap_pages_around(Extent buffer);

}  // namespace mlxq
