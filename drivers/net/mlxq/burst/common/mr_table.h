// The lkey for an address. The table lies in EAL's memory, where the bursts of every process read
// it without a lock while the primary process changes it.
#pragma once

#include <rte_common.h>

#include <atomic>
#include <bit>

#include "counters.h"

namespace mlxq {

// The addresses from `start` up to `end`, and the lkey of an MR that covers them.
struct MrRange {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uint32_t lkey = 0;

    bool covers(uintptr_t address, uint32_t length) const {
        return address >= start && address + length <= end;
    }
};

// There are two copies. The writer fills the one that is not current, and then advances `version`.
// A reader that sees `version` move during its search tries again, and so never waits for a writer.
struct MrTable {
    struct Entry {
        Shared<uintptr_t> start;
        Shared<uintptr_t> end;
        Shared<uint32_t> lkey;

        MrRange get() const { return {start.get(), end.get(), lkey.get()}; }
    };

    // The entries follow this header. The first `sorted` are disjoint and in order. The rest
    // overlap those, and serve only a buffer that crosses from one sorted entry into the next.
    struct alignas(Entry) Copy {
        Shared<uint32_t> sorted;
        Shared<uint32_t> count;

        Entry* entries() { return reinterpret_cast<Entry*>(this + 1); }
        MrRange find(uintptr_t address, uint32_t length);
    };

    std::atomic<uint32_t> version = 0;
    std::array<std::atomic<Copy*>, 2> copies{};  // The current one is at `version % 2`.

    // The range is empty if the buffer is in no MR.
    MrRange find(uintptr_t address, uint32_t length) const {
        while (true) {
            const uint32_t seen = version.load(std::memory_order_acquire);
            Copy* copy = copies[seen % 2].load(std::memory_order_acquire);
            const MrRange found = copy != nullptr ? copy->find(address, length) : MrRange();
            std::atomic_thread_fence(std::memory_order_acquire);
            if (version.load(std::memory_order_relaxed) == seen) {
                return found;
            }
        }
    }
};

inline MrRange MrTable::Copy::find(uintptr_t address, uint32_t length) {
    if (const size_t size = sorted.get(); size != 0) [[likely]] {
        // A binary search with no branches. Its first step leaves a power of two of entries.
        const Entry* last_below = entries();
        const auto advance = [&](size_t bytes) {
            const auto* later = static_cast<const Entry*>(RTE_PTR_ADD(last_below, bytes));
            last_below = later->start.get() <= address ? later : last_below;
        };
        advance((size - std::bit_floor(size)) * sizeof(Entry));
        for (size_t step = std::bit_floor(size) * sizeof(Entry); step != sizeof(Entry);) {
            advance(step /= 2);
        }
        if (const MrRange range = last_below->get(); range.covers(address, length)) [[likely]] {
            return range;
        }
    }
    for (size_t index = sorted.get(); index < count.get(); ++index) {
        if (const MrRange range = entries()[index].get(); range.covers(address, length)) {
            // The queue must not cache this lkey for addresses that another MR serves.
            return {address, address + length, range.lkey};
        }
    }
    return {};
}

}  // namespace mlxq
