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
    // mlx5e sets this bit of the byte count, to let the card write before the buffer. It need not.
    static constexpr uint32_t may_pad_start = 1U << 31;

    explicit DataSegment(const uint8_t* entry);

    uint32_t length;
    uint32_t lkey;
    uint64_t address;
};

// Memory whose addresses are contiguous to the card. A program that is preloaded with the model has
// it in one piece. In a guest it is a list of pages, as in a card's translation table (MTT).
class Pages {
public:
    explicit Pages(uint64_t address) : start_(address) {}
    Pages(std::vector<uint8_t*> pages, unsigned log_page_size)
        : list_(std::make_shared<std::vector<uint8_t*>>(std::move(pages))),
          log_page_size_(log_page_size) {}

    Pages from(uint64_t offset) const;

    uint8_t* at(uint64_t offset) const {
        offset += start_;
        return !list_ ? reinterpret_cast<uint8_t*>(offset)
                      : (*list_)[offset >> log_page_size_] + (offset & (page_size() - 1));
    }

    // As much of the range as lies in one piece.
    std::span<uint8_t> piece(uint64_t offset, size_t length) const {
        const size_t to_page_end = page_size() - ((start_ + offset) & (page_size() - 1));
        return {at(offset), !list_ ? length : std::min(length, to_page_end)};
    }

private:
    uint64_t page_size() const { return uint64_t{1} << log_page_size_; }

    uint64_t start_ = 0;
    std::shared_ptr<const std::vector<uint8_t*>> list_;
    unsigned log_page_size_ = 0;
};

// What a data segment points at. It is valid while its MR is.
struct PacketBuffer {
    void append_to(std::vector<uint8_t>& packet) const;
    void write(size_t at, Bytes data) const;

    const Pages& pages;
    uint64_t offset;
    size_t size;
};

class ProtectionDomain {
public:
    // `addresses` are what data segments call that memory.
    void add(uint32_t lkey, Pages memory, Range addresses, bool writable);
    void remove(uint32_t lkey);

    // Notes that the program has unmapped these pages. A real card would go on using the old pages,
    // which it had pinned, so any later use of them is a violation.
    void unmapped(Range range);

    // Checks a data segment against the MR of its lkey, and returns its memory. Throws WqeError.
    PacketBuffer resolve(const DataSegment& segment, bool write) const;

private:
    struct MemoryRegion {
        Range in_program(uint64_t offset, uint64_t size) const {
            return {reinterpret_cast<uintptr_t>(memory.at(offset)), size};
        }

        Pages memory;
        Range addresses;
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

// A queue's ring of WQEs or CQEs, and its doorbell record, in the program's memory. No entry
// crosses a page.
class Ring {
public:
    Ring(uint64_t entries, uint32_t count, uint32_t stride, uint64_t doorbell_record)
        : Ring(Pages(entries), count, stride, reinterpret_cast<uint8_t*>(doorbell_record)) {}
    Ring(Pages entries, uint32_t count, uint32_t stride, uint8_t* doorbell_record)
        : entries_(std::move(entries)),
          doorbell_record_(doorbell_record),
          count_(count),
          stride_(stride) {}

    uint32_t count() const { return count_; }
    uint32_t stride() const { return stride_; }
    size_t size() const { return size_t{count_} * stride_; }
    // These two are for a ring in one piece.
    Range memory() const { return {reinterpret_cast<uintptr_t>(entry(0)), size()}; }
    Range doorbell_record_memory() const {
        return {reinterpret_cast<uintptr_t>(doorbell_record_), sizeof(uint32_t)};
    }

    uint8_t* entry(uint32_t index) const {
        return entries_.at(size_t{index & (count_ - 1)} * stride_);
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
    Pages entries_;
    uint8_t* doorbell_record_;
    uint32_t count_;
    uint32_t stride_;
    bool lost_ = false;
};

}  // namespace mlxq::sim
