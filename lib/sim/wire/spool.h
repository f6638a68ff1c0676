// Frames on their way between `mlxq sim`, which reads and writes captures, and the model.
#pragma once

#include <optional>

#include "bytes.h"

namespace mlxq::sim {

struct SpoolRecord {
    uint64_t microseconds;
    Bytes frame;
    size_t size;  // Of the whole record.
};

// One write, so that the records of several processes do not mix. False if it failed.
bool append_record(int spool, uint64_t microseconds, Bytes frame);

// The first record, if all of it is there.
std::optional<SpoolRecord> first_record(Bytes spool);

}  // namespace mlxq::sim
