#include "card/catalog.h"

#include <algorithm>
#include <array>

namespace mlxq::sim {
namespace {

// The first of each generation is its default.
constexpr std::array<CardType, 24> cards{{
    {0x1007, "cx3", false, 40, {2, 42, 5000}},    // ConnectX-3 Pro
    {0x1003, "cx3", false, 40, {2, 42, 5000}},    // ConnectX-3
    {0x1004, "cx3", true, 40, {2, 42, 5000}},     //
    {0x1013, "cx4", false, 100, {12, 28, 2006}},  // ConnectX-4
    {0x1014, "cx4", true, 100, {12, 28, 2006}},   //
    {0x1015, "cx4", false, 25, {14, 32, 1010}},   // ConnectX-4 Lx
    {0x1016, "cx4", true, 25, {14, 32, 1010}},    //
    {0x1017, "cx5", false, 100, {16, 35, 2000}},  // ConnectX-5
    {0x1018, "cx5", true, 100, {16, 35, 2000}},   //
    {0x1019, "cx5", false, 100, {16, 35, 2000}},  // ConnectX-5 Ex
    {0x101a, "cx5", true, 100, {16, 35, 2000}},   //
    {0xa2d2, "cx5", false, 100, {18, 33, 1048}},  // BlueField
    {0xa2d3, "cx5", true, 100, {18, 33, 1048}},   //
    {0x101b, "cx6", false, 200, {20, 35, 2000}},  // ConnectX-6
    {0x101c, "cx6", true, 200, {20, 35, 2000}},   //
    {0x101d, "cx6", false, 100, {22, 35, 2000}},  // ConnectX-6 Dx
    {0x101e, "cx6", true, 100, {22, 35, 2000}},   // The VF of every later card
    {0x101f, "cx6", false, 25, {26, 35, 2000}},   // ConnectX-6 Lx
    {0x1021, "cx6", false, 400, {28, 35, 2000}},  // ConnectX-7
    {0x1023, "cx6", false, 800, {40, 44, 1036}},  // ConnectX-8
    {0x1025, "cx6", false, 800, {82, 48, 1000}},  // ConnectX-9
    {0xa2d6, "cx6", false, 100, {24, 35, 2000}},  // BlueField-2
    {0xa2dc, "cx6", false, 200, {32, 35, 2000}},  // BlueField-3
    {0xa2df, "cx6", false, 800, {82, 48, 1000}},  // BlueField-4
}};

template <typename Key>
const CardType* find_by(Key CardType::*field, Key key) {
    const auto* found = std::ranges::find(cards, key, field);
    return found == cards.end() ? nullptr : found;
}

}  // namespace

std::span<const CardType> all_cards() {
    return cards;
}

const CardType* find_card(uint16_t pci_id) {
    return find_by(&CardType::pci_id, pci_id);
}

const CardType* find_card(std::string_view generation) {
    return find_by(&CardType::generation, generation);
}

}  // namespace mlxq::sim
