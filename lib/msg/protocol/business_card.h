// An endpoint's business card: all that a peer needs to reach it. As text, it reads
//
//   mlxq1:MAC:IPV4:CONTROL_PORT:BULK_PORT:FRAGMENT_SIZE:INCARNATION:c or n
//
// The last letter is "c" if the endpoint asks for a CRC.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "wire.h"

namespace mlxq::msg {

constexpr size_t min_fragment_size = 256;

struct BusinessCard {
    Address address;
    uint16_t fragment_size = 0;  // The most payload that one frame to or from it can hold.
    // It is random, to tell this endpoint from earlier ones at the same address.
    uint32_t incarnation = 0;
    bool crc = false;

    std::string text() const;
    // Surrounding white space and the case of letters do not matter.
    static std::optional<BusinessCard> parse(std::string_view text);
};

}  // namespace mlxq::msg
