// The stepped software card, as the worker drives it.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "protocol.h"

namespace mlxq::bench::card {

void inject(unsigned port, std::span<const uint8_t> frame);
void step();

// The next frame that the port has sent, or an empty one. Valid until the next call.
std::span<const uint8_t> capture(unsigned port);

// Flushes the last step's CQEs and packets from the CPU's caches.
void evict();

void fault(const char* description);
void clear_fault(const char* name);

// Totals since the process began.
struct Frames {
    uint64_t received = 0;
    uint64_t dropped_in = 0;
    uint64_t dropped_out = 0;
    std::string causes;  // Of the drops, in words.
};
Frames frames();

// Totals since the process began. Throws if the card has seen a violation.
BusLoad bus_load();

}  // namespace mlxq::bench::card
