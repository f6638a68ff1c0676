// For --check-doorbells. The program's doorbell pages are read-only, so each write faults. It is
// then let through for one instruction, and the card looks before the program goes on.
#pragma once

#include "card/memory.h"

namespace mlxq::sim {

// Both need the machine held.
void trap_writes_to(void* page);
void forget_trapped_pages(Range range);

}  // namespace mlxq::sim
