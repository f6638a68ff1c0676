#pragma once

#include <span>
#include <vector>

#include "base/eal_memory.h"
#include "burst/common/mr_table.h"

namespace mlxq {

// The primary process's side of an MrTable. The caller locks.
class MrTableWriter {
public:
    using Storage = EalPointer<uint8_t>;

    explicit MrTableWriter(MrTable& table) : table_(table) {}

    // Where ranges overlap, the earlier one serves. This calls nothing of EAL's, so it leaves out
    // what does not fit, and bursts then have to ask for that.
    void publish(std::span<const MrRange> ranges);
    void publish_nothing() noexcept { write({}, 0); }

    // The capacity to grow to, or 0 if the last ranges all fitted.
    size_t wanted_capacity() const { return needed_ > capacity_ ? 2 * needed_ + 16 : 0; }
    static Storage allocate(size_t capacity);
    void grow_into(Storage& storage, size_t capacity);

private:
    void write(std::span<const MrRange> entries, size_t sorted) noexcept;

    MrTable& table_;
    size_t capacity_ = 0;
    size_t needed_ = 0;
    std::vector<Storage> storage_;  // The last is in use. A burst may still be reading any other.
};

}  // namespace mlxq
