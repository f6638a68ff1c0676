// The cable in each port, as its EEPROM describes it.
#pragma once

#include <array>

#include "card/catalog.h"

namespace mlxq::sim {

// In ethtool's order, 128 bytes each: the lower page, and then the upper pages 0 to 3.
using ModuleEeprom = std::array<uint8_t, 640>;

ModuleEeprom module_eeprom(const CardType& card, unsigned port);

}  // namespace mlxq::sim
