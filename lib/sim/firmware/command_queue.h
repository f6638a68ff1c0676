#pragma once

#include "firmware/hca.h"

namespace mlxq::sim::firmware {

constexpr unsigned log_command_slots = 5;
constexpr unsigned log_command_size = 6;

// Runs the commands in these slots of the queue at that bus address, and gives the slots back.
void run_commands(Hca& hca, uint64_t queue, uint32_t slots);

}  // namespace mlxq::sim::firmware
