// The program's memory, as the card may reach it.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "bytes.h"

namespace mlxq::sim {

constexpr size_t cache_line = 64;

// The syndrome of an error CQE. Both families use the same values.
enum class Syndrome : uint8_t {
    length = 0x01,
    operation = 0x02,
    protection = 0x04,
    flushed = 0x05
};

// Thrown to complete a WQE with an error CQE.
struct WqeError {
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

// A data segment points at one buffer. Both families lay it out alike, in big-endian order
// (mlx4_wqe_data_seg in mlx4dv.h, and mlx5_wqe_data_seg in mlx5dv.h):
//
//   0            4      8         16
//   | byte count | lkey | address |
struct DataSegment {
    static constexpr size_t size = 16;
    // This lkey ends a receive WQE's list early.
    static constexpr uint32_t end_of_list = 0x100;

    explicit DataSegment(const uint8_t* entry);

    uint32_t length;
    uint32_t lkey;
    uint64_t address;
};

class ProtectionDomain {
public:
    void add(uint32_t lkey, Range memory, uint64_t card_address, bool writable);
    void remove(uint32_t lkey);

    // Notes that the program has unmapped these pages. A real card would go on using the old pages,
    // which it had pinned, so any later use of them is a violation.
    void unmapped(Range range);

    // Checks a data segment against the MR of its lkey, and returns its memory. Throws WqeError.
    std::span<uint8_t> resolve(const DataSegment& segment, bool write) const;

private:
    struct MemoryRegion {
        Range memory;
        uint64_t card_address;
        bool writable;
        std::vector<Range> holes;
    };

    std::unordered_map<uint32_t, MemoryRegion> mrs_;
};

// The memory that the card wrote in the last step. A real card writes by DMA, which would not have
// left it in a CPU's cache.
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
    // Flushes that memory from the caches. Returns false on a processor that cannot do so.
    bool evict() const;

private:
    bool enabled_ = false;
    std::vector<Bytes> spans_;
};

RecentWrites& recent_writes();

// A queue's ring of WQEs or CQEs, and its doorbell record, in the program's memory.
class Ring {
public:
    Ring(uint64_t entries, uint32_t count, uint32_t stride, uint64_t doorbell_record)
        : entries_(entries), doorbell_record_(doorbell_record), count_(count), stride_(stride) {}

    uint32_t count() const { return count_; }
    uint32_t stride() const { return stride_; }
    Range memory() const { return {entries_, uint64_t{count_} * stride_}; }
    Range doorbell_record_memory() const { return {doorbell_record_, sizeof(uint32_t)}; }

    uint8_t* entry(uint32_t index) const {
        return reinterpret_cast<uint8_t*>(entries_) + size_t{index & (count_ - 1)} * stride_;
    }
    uint32_t* doorbell_record() const { return reinterpret_cast<uint32_t*>(doorbell_record_); }

    // Once the program has unmapped a ring, nothing that the card does to it can be seen.
    void unmapped(Range range) {
        lost_ |= range.overlaps(memory()) || range.overlaps(doorbell_record_memory());
    }
    bool lost() const { return lost_; }

    // Counts against the locked-memory limit while the ring lives.
    std::shared_ptr<void> locked_pages;

private:
    uint64_t entries_;
    uint64_t doorbell_record_;
    uint32_t count_;
    uint32_t stride_;
    bool lost_ = false;
};

}  // namespace mlxq::sim
