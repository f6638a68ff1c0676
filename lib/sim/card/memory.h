// The program's memory, as the card may reach it.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "bytes.h"

namespace mlxq::sim {

constexpr size_t cache_line = 64;

// The same on both families.
enum class Syndrome : uint8_t {
    length = 0x01,
    operation = 0x02,
    protection = 0x04,
    flushed = 0x05
};

// Ends a descriptor with an error completion.
struct DescriptorError {
    Syndrome syndrome;
    std::string reason;
};

struct Range {
    uint64_t start = 0;
    uint64_t size = 0;

    bool overlaps(const Range& other) const {
        return size != 0 && other.size != 0 && start < other.start + other.size &&
               other.start < start + size;
    }
};

// A scatter or gather entry, which both families lay out alike.
struct DataSegment {
    static constexpr size_t size = 16;
    static constexpr uint32_t end_of_list = 0x100;

    explicit DataSegment(const uint8_t* entry);

    uint32_t length;
    uint32_t key;
    uint64_t address;
};

class ProtectionDomain {
public:
    void add(uint32_t key, Range memory, uint64_t card_address, bool writable);
    void remove(uint32_t key);

    // The program gave these pages up. A card would go on using the ones that it had pinned.
    void unmapped(Range range);

    // Throws DescriptorError.
    std::span<uint8_t> resolve(const DataSegment& segment, bool write) const;

private:
    struct Region {
        Range memory;
        uint64_t card_address;
        bool writable;
        std::vector<Range> holes;
    };

    std::unordered_map<uint32_t, Region> regions_;
};

// What the card wrote in the last step, which a real card would not have left in a CPU's cache.
class RecentWrites {
public:
    void restart() {
        enabled_ = true;
        spans_.clear();
    }
    void note(Bytes written) {
        if (enabled_) {
            spans_.push_back(written);
        }
    }
    // False where the processor has no way.
    bool evict() const;

private:
    bool enabled_ = false;
    std::vector<Bytes> spans_;
};

RecentWrites& recent_writes();

// A queue's entries and its doorbell record.
class Ring {
public:
    Ring(uint64_t entries, uint32_t count, uint32_t stride, uint64_t record)
        : entries_(entries), record_(record), count_(count), stride_(stride) {}

    uint32_t count() const { return count_; }
    uint32_t stride() const { return stride_; }
    Range memory() const { return {entries_, uint64_t{count_} * stride_}; }
    Range record_memory() const { return {record_, sizeof(uint32_t)}; }

    uint8_t* entry(uint32_t index) const {
        return reinterpret_cast<uint8_t*>(entries_) + size_t{index & (count_ - 1)} * stride_;
    }
    uint32_t* record() const { return reinterpret_cast<uint32_t*>(record_); }

    // Once the program has unmapped a ring, nothing that the card does to it can be seen.
    void unmapped(Range range) {
        lost_ |= range.overlaps(memory()) || range.overlaps(record_memory());
    }
    bool lost() const { return lost_; }

    std::shared_ptr<void> locked_pages;  // Counts against the limit while the ring lives.

private:
    uint64_t entries_;
    uint64_t record_;
    uint32_t count_;
    uint32_t stride_;
    bool lost_ = false;
};

}  // namespace mlxq::sim
