#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

// Whether EAL's --in-memory can have this much on each of these NUMA nodes, where -1 is any node. A
// shortage is added as a finding of the severity `lack`.
bool check_hugepages(const std::set<int>& nodes, uint64_t bytes, Severity lack, Checks& checks);

}  // namespace mlxq::doctor
