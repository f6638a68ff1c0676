// Free lists. They grow to the most that was ever in use, and then allocate no more.
#pragma once

#include <memory>
#include <vector>

#include "frame.h"

namespace mlxq::msg {

// A pool of items whose handles are safe to keep, or to take from the wire. A handle holds an index
// and a generation, so a stale one finds nothing.
template <typename Item, typename Handle>
class Table {
public:
    // The item is not reset: it is as its last user left it.
    Item& take() {
        if (free_.empty()) {
            free_.push_back(items_.emplace_back(std::make_unique<Entry>()).get());
            free_.back()->name = items_.size() - 1;
        }
        Entry& entry = *free_.back();
        free_.pop_back();
        entry.name += generation;
        entry.item.handle = Handle{entry.name | in_use};
        return entry.item;
    }

    void give_back(Item& item) {
        free_.push_back(items_[static_cast<uint32_t>(item.handle)].get());
        item.handle = {};
    }

    Item* find(Handle handle) const {
        const auto index = static_cast<uint32_t>(handle);
        const bool is_live =
            handle != Handle{} && index < items_.size() && items_[index]->item.handle == handle;
        return is_live ? &items_[index]->item : nullptr;
    }

    void for_each(const auto& visit) const {
        for (const auto& entry : items_) {
            if (entry->item.handle != Handle{}) {
                visit(entry->item);
            }
        }
    }

private:
    static constexpr uint64_t generation = 1ULL << 32;
    static constexpr uint64_t in_use = 1ULL << 63;

    struct Entry {
        Item item;
        uint64_t name = 0;
    };
    std::vector<std::unique_ptr<Entry>> items_;
    std::vector<Entry*> free_;
};

// A buffer for one record. The sender keeps it until it is acknowledged, and the receiver while it
// waits for earlier records.
struct Fragment {
    uint16_t size = 0;
    std::array<std::byte, max_record_head + max_fragment_size> bytes;

    Bytes contents() const { return {bytes.data(), size}; }
};

class FragmentPool {
public:
    struct GiveBack {
        FragmentPool* pool;
        void operator()(Fragment* fragment) const { pool->free_.emplace_back(fragment); }
    };
    // Whoever holds it owns the fragment. The pool must outlive it.
    using Pointer = std::unique_ptr<Fragment, GiveBack>;

    Pointer take() {
        if (free_.empty()) {
            // Room is reserved now, so that giving a fragment back never allocates.
            free_.reserve(std::bit_ceil(++size_));
            free_.push_back(std::make_unique_for_overwrite<Fragment>());
        }
        Pointer fragment(free_.back().release(), {this});
        free_.pop_back();
        return fragment;
    }

    size_t in_use() const { return size_ - free_.size(); }

private:
    std::vector<std::unique_ptr<Fragment>> free_;
    size_t size_ = 0;
};

}  // namespace mlxq::msg
