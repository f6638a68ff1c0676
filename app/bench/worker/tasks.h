#pragma once

#include "protocol.h"

namespace mlxq::bench {

// Throws if a driver cannot run the workload, or runs it wrongly.
Answer perform(const Request& request);

}  // namespace mlxq::bench
