// What a burst asks of its port, off its common path. A secondary process asks the primary.
#pragma once

#include <cstdint>

namespace mlxq {

// Registered memory, from `start` up to `end`.
struct Region {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uint32_t key = 0;

    bool covers(uintptr_t address, uint32_t length) const {
        return address >= start && address + length <= end;
    }
};

enum class Direction : uint8_t { rx, tx };

namespace host {

// Registers memory if it must. The region is empty if that cannot be done.
Region find_region(uint16_t port, uintptr_t address, uint32_t length);

// Empties a failed queue and sets it running, if the device allows.
void reset_queue(uint16_t port, Direction direction, uint16_t queue);

}  // namespace host
}  // namespace mlxq
