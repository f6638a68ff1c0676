#include "mr_table_writer.h"

#include <map>

namespace mlxq {
namespace {

size_t copy_size(size_t capacity) {
    return sizeof(MrTable::Copy) + capacity * sizeof(MrTable::Entry);
}

using RangesByEnd = std::map<uintptr_t, MrRange>;

// Adds the parts of `range` that no earlier range has taken. Returns whether that is all of it.
bool fill_gaps(RangesByEnd& taken, const MrRange& range) {
    uintptr_t from = range.start;
    for (auto next = taken.upper_bound(from); next != taken.end() && next->second.start < range.end;
         from = next++->first) {
        if (from < next->second.start) {
            taken[next->second.start] = {from, next->second.start, range.lkey};
        }
    }
    if (from < range.end) {
        taken[range.end] = {from, range.end, range.lkey};
    }
    return from == range.start;
}

}  // namespace

void MrTableWriter::publish(std::span<const MrRange> ranges) {
    RangesByEnd disjoint;
    std::vector<MrRange> overlapping;
    for (const MrRange& range : ranges) {
        if (!fill_gaps(disjoint, range)) {
            overlapping.push_back(range);
        }
    }
    std::vector<MrRange> entries;
    for (const auto& [end, range] : disjoint) {
        entries.push_back(range);
    }
    entries.insert(entries.end(), overlapping.begin(), overlapping.end());
    needed_ = entries.size();
    entries.resize(std::min(needed_, capacity_));
    write(entries, std::min(disjoint.size(), capacity_));
}

void MrTableWriter::write(std::span<const MrRange> entries, size_t sorted) noexcept {
    const uint32_t version = table_.version.load(std::memory_order_relaxed) + 1;
    if (!storage_.empty()) {
        auto* copy = reinterpret_cast<MrTable::Copy*>(storage_.back().get() +
                                                      version % 2 * copy_size(capacity_));
        // A reader that is still in this copy, and sees a change, must see the last version too.
        std::atomic_thread_fence(std::memory_order_release);
        MrTable::Entry* entry = copy->entries();
        for (const MrRange& range : entries) {
            entry->start.set(range.start);
            entry->end.set(range.end);
            entry++->lkey.set(range.lkey);
        }
        copy->sorted.set(sorted);
        copy->count.set(entries.size());
        table_.copies[version % 2].store(copy, std::memory_order_release);
    }
    table_.version.store(version, std::memory_order_release);
}

MrTableWriter::Storage MrTableWriter::allocate(size_t capacity) {
    return make_in_eal<uint8_t>(SOCKET_ID_ANY, 2 * copy_size(capacity));
}

// Storage that is not taken stays the caller's to free, once it has unlocked.
void MrTableWriter::grow_into(Storage& storage, size_t capacity) {
    if (capacity > capacity_) {
        storage_.push_back(std::move(storage));
        capacity_ = capacity;
    }
}

}  // namespace mlxq
