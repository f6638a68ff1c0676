// The only two things that a burst asks of control code, which ethdev/primary.cpp provides. A
// secondary process passes each request on to the primary.
#pragma once

#include "mr_table.h"

namespace mlxq {

enum class Direction : uint8_t { rx, tx };

namespace slow_path {

// Registers a buffer that is not in the MR table. The range is empty if that fails.
MrRange register_buffer(uint16_t port, uintptr_t address, uint32_t length);

// Empties a failed queue and sets it running, if the device allows.
void reset_queue(uint16_t port, Direction direction, uint16_t queue);

}  // namespace slow_path
}  // namespace mlxq
