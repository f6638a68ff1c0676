// What the kernel lets this process do.
#pragma once

#include <linux/capability.h>

#include <cstdint>
#include <optional>

namespace mlxq {

bool has_capability(unsigned capability);

// In a user namespace, capabilities do not count for a card, which belongs to the whole machine.
bool in_user_namespace();

// How many bytes the process may register with a card, if there is a limit.
std::optional<uint64_t> locked_memory_limit();

}  // namespace mlxq
