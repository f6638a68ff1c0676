// Atomic operations on a region's elements.
#pragma once

#include "frame.h"

namespace mlxq::msg {

// `operands` holds one for each element, and then as many comparands if the operation compares.
// `results` has the size of the memory, and gets the elements as they were.
void apply_atomic(Atomic atomic, std::span<const iovec> memory, Bytes operands,
                  std::span<std::byte> results);

}  // namespace mlxq::msg
