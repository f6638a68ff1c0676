// A spool is a file of frames on their way between `mlxq sim`, which reads and writes captures, and
// the model. Each record is a timestamp and a length, of eight bytes each, and then the frame.
#pragma once

#include <optional>

#include "bytes.h"

namespace mlxq::sim {

struct SpoolRecord {
    uint64_t microseconds;
    Bytes frame;
    size_t size;  // Of the whole record.
};

// Appends with one write, so that the records of several processes do not mix. Returns false on
// failure.
bool append_record(int spool, uint64_t microseconds, Bytes frame);

// The first record, if all of it is there.
std::optional<SpoolRecord> first_record(Bytes spool);

}  // namespace mlxq::sim
