// An endpoint's business card.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "wire.h"

namespace mlxq::msg {

constexpr size_t min_fragment_size = 256;

struct Card {
    Address address;
    uint16_t fragment_size = 0;  // The most payload that one frame to or from it can hold.
    uint32_t incarnation = 0;    // Random, to tell it from others that have had its address.
    bool crc = false;

    std::string text() const;
    // Surrounding white space and the case of letters do not matter.
    static std::optional<Card> parse(std::string_view text);
};

}  // namespace mlxq::msg
