// What the provider offers, and whether that meets a program's hints.
#pragma once

#include <rdma/fabric.h>

#include <string>

#include "device.h"
#include "names.h"
#include "versions.h"

namespace mlxq::fabric {

constexpr const char* provider_name = "mlxq";
constexpr size_t iov_limit = 64;
constexpr uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
constexpr uint64_t default_send_flags = FI_COMPLETION | FI_INJECT | completion_levels;
constexpr uint64_t default_receive_flags = FI_COMPLETION | FI_MULTI_RECV;
constexpr uint64_t one_sided = FI_RMA | FI_ATOMIC;

// What a program that gives no hints is offered.
uint64_t caps_unasked(uint32_t api);
// Adds the directions that a kind of transfer has when the program names none.
uint64_t with_directions(uint64_t caps);

// The name of a hint that cannot be met, or null.
const char* unmet_hint(const fi_info& hints, bool has_background_thread);

// For hints that can be met. The caller frees it with fi_freeinfo.
fi_info* make_info(const fi_info& hints, const Device& device, uint16_t udp_port);

}  // namespace mlxq::fabric
