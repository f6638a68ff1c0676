#pragma once

#include "pipeline/headers.h"

namespace mlxq::sim {

// The ones' complement sum, in network byte order.
uint16_t internet_sum(Bytes data);

// Both return false if the frame has no such header. IPv6 has no header checksum, so only its
// length is checked.
bool ip_header_ok(Bytes frame, const Layer& layer);
bool transport_checksum_ok(Bytes frame, const Layer& layer);

// These ignore what the field held, and do nothing where there is no such header.
void fill_ip_checksum(std::span<uint8_t> frame, const Layer& layer);
void fill_transport_checksum(std::span<uint8_t> frame, const Layer& layer);

}  // namespace mlxq::sim
