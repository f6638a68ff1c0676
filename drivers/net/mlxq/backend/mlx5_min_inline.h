#pragma once

#include <infiniband/verbs.h>

#include <optional>

namespace mlxq {

// An Ethernet header with one VLAN tag, which is all that libmlx5 ever inlines by itself.
constexpr unsigned inlined_ethernet = 18;

// Asks the firmware how many bytes of each frame a send WQE must hold inline, which a host can
// raise for its VFs. This is the driver's only use of DevX, and without that there is no answer.
std::optional<unsigned> query_min_inline(ibv_context* context);

}  // namespace mlxq
