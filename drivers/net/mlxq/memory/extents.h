// Which stretch of memory to register for a buffer: one that lives at least as long as the buffer,
// and whose end the driver hears of.
#pragma once

#include <rte_mempool.h>

#include <compare>
#include <optional>
#include <vector>

namespace mlxq {

struct Extent {
    uintptr_t start;
    uintptr_t end;

    // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0.
    auto operator<=>(const Extent&) const = default;
    bool covers(const Extent& other) const { return start <= other.start && other.end <= end; }
    bool overlaps(const Extent& other) const { return start < other.end && other.start < end; }
};

// Where the pool's buffers lie, with adjacent pieces joined.
std::vector<Extent> extents_of(rte_mempool& pool);

// That of the buffer's mempool, or else of its pages in EAL's heaps. An external heap counts only
// if EAL `reports_frees`.
std::optional<Extent> extent_around(Extent buffer, bool reports_frees);

}  // namespace mlxq
