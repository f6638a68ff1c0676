// The driver's own limits, whatever the card.
#pragma once

namespace mlxq {

constexpr unsigned max_queues = 512;  // In each direction.
constexpr unsigned min_descriptors = 8;
constexpr unsigned max_tso_header = 192;

}  // namespace mlxq
