#include "card/module.h"

#include <fmt/format.h>

#include <numeric>

namespace mlxq::sim {

// A passive copper cable of one metre. The offsets and codes are those of SFF-8636 and SFF-8024.
ModuleEeprom module_eeprom(const CardType& card, unsigned port) {
    ModuleEeprom bytes{};
    const auto put_text = [&](size_t at, size_t width, const std::string& text) {
        fmt::format_to_n(&bytes[at], width, "{:<{}}", text, width);
    };
    const auto put_checksum = [&](size_t first, size_t at) {
        bytes[at] = std::accumulate(&bytes[first], &bytes[at], 0);
    };
    const bool is_qsfp28 = !card.is_mlx4();
    bytes[0] = bytes[128] = is_qsfp28 ? 0x11 : 0x0d;  // The identifier: QSFP28 or QSFP+.
    bytes[1] = 0x07;                                  // The revision: 2.5 to 2.7.
    bytes[2] = 0x04;                                  // There is no upper page but 0.
    bytes[130] = 0x23;                                // There is no separable connector.
    bytes[131] = is_qsfp28 ? 0x88 : 0x08;             // 40GBASE-CR4; bit 7 points at byte 192.
    bytes[139] = 0x05;                                // 64B/66B.
    bytes[140] = is_qsfp28 ? 0xff : 103;              // A lane's rate in 100 Mb/s, or see byte 222.
    bytes[146] = 1;                                   // The length in metres.
    bytes[147] = 0xa0;                                // Unequalised copper.
    put_text(148, 16, "mlxq sim");                    // The vendor.
    put_text(168, 16, "SOFT-DAC-1M");                 // The part number.
    put_text(184, 2, "A1");                           // Its revision.
    put_checksum(128, 191);
    bytes[192] = is_qsfp28 ? 0x0b : 0;                 // 100GBASE-CR4.
    put_text(196, 16, fmt::format("SIM{:04}", port));  // The serial number.
    put_text(212, 8, "240101");                        // The date.
    bytes[222] = is_qsfp28 ? 103 : 0;                  // A lane's rate in 250 Mb/s.
    put_checksum(192, 223);
    return bytes;
}

}  // namespace mlxq::sim
