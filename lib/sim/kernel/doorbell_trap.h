// For --check-doorbells. The program's doorbell pages are read-only, so each write faults. It is
// then let through for one instruction, and the card looks before the program goes on.
#pragma once

#include "card/memory.h"

namespace mlxq::sim {

// The caller of either must hold the machine's lock.
void trap_writes_to(void* page);
void forget_trapped_pages(Range range);

}  // namespace mlxq::sim
