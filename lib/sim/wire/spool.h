// A spool is a file of frames on their way between `mlxq sim`, which reads and writes captures, and
// the model. Each record is a header of 16 bytes, and then the frame.
#pragma once

#include <optional>

#include "state.h"

namespace mlxq::sim {

struct SpoolRecord {
    static constexpr size_t header_size = 16;

    uint64_t nanoseconds;  // Since 1970, or in an inbound spool since the first frame.
    Bytes frame;
    unsigned port = 0;
    Direction direction = Direction::rx;

    size_t size() const { return header_size + frame.size(); }
};

// Appends with one write, so that the records of several processes do not mix. On failure, sets
// errno and returns false.
bool append_record(int spool, const SpoolRecord& record);

// The first record, if all of it is there.
std::optional<SpoolRecord> first_record(Bytes spool);

}  // namespace mlxq::sim
