// What a burst asks of its port, off its common path. A secondary process asks the primary.
#pragma once

#include "mr_table.h"

namespace mlxq {

enum class Direction : uint8_t { rx, tx };

namespace host {

// For a buffer that is not in the MR table. The range is empty if it cannot be registered.
MrRange register_buffer(uint16_t port, uintptr_t address, uint32_t length);

// Empties a failed queue and sets it running, if the device allows.
void reset_queue(uint16_t port, Direction direction, uint16_t queue);

}  // namespace host
}  // namespace mlxq
