#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "pipeline/headers.h"

namespace mlxq::sim {

constexpr unsigned max_ports = 8;

enum class Family : uint8_t { mlx4, mlx5 };

// The headers that a send WQE must hold inline, so that the card can steer the frame. The values
// are the firmware's.
enum class InlineMode : uint8_t { none, ethernet, ip, transport };

struct Firmware {
    uint16_t major;
    uint16_t minor;
    uint16_t patch;
};

struct CardType {
    uint16_t pci_id;
    std::string_view generation;  // The --card that this one behaves like.
    bool is_vf;
    unsigned gigabits;
    Firmware firmware;
    bool has_options = true;  // False for older firmware, which lacks the optional offloads.
    InlineMode vport_inline = InlineMode::none;  // What the card's administrator demands.

    bool is_mlx4() const { return generation == "cx3"; }
    Family family() const { return is_mlx4() ? Family::mlx4 : Family::mlx5; }
    const char* driver() const { return is_mlx4() ? "mlx4" : "mlx5"; }
    unsigned ports_per_function() const { return is_mlx4() ? 2 : 1; }
    InlineMode min_inline() const {
        return std::max(vport_inline,
                        generation == "cx4" ? InlineMode::ethernet : InlineMode::none);
    }
    bool has_empw() const { return has_options && !is_mlx4() && generation != "cx4"; }
    // Striding RQs came with the ConnectX-4 Lx.
    bool has_strides() const {
        return has_options && !is_mlx4() && pci_id != 0x1013 && pci_id != 0x1014;
    }
    // The firmware's ext_stride_num_range and mini_cqe_resp_stride_index.
    bool has_stride_extensions() const { return has_strides() && generation != "cx4"; }
    // Among the ConnectX-3 cards, only the Pro parses VXLAN.
    bool parses_vxlan() const { return has_options && (!is_mlx4() || pci_id == 0x1007); }
    Tunnel last_tunnel(Tunnel of_mlx5) const {
        return !parses_vxlan() ? Tunnel::none : is_mlx4() ? Tunnel::vxlan : of_mlx5;
    }
    bool shows_clock() const { return has_options && !(is_mlx4() && is_vf); }
    unsigned min_mtu() const { return is_mlx4() ? 46 : 68; }
    unsigned max_mtu() const { return is_mlx4() ? 9900 : 9978; }
    // Beyond the MTU, mlx4_en leaves room for a header and two VLAN tags, and mlx5e for one.
    unsigned mtu_overhead() const { return is_mlx4() ? 22 : 18; }
    unsigned max_tso() const { return is_mlx4() ? 1U << 17 : 1U << 18; }
    unsigned clock_khz() const { return is_mlx4() ? 427000 : 156250; }
};

std::span<const CardType> all_cards();

// Both return null if there is no such card.
const CardType* find_card(uint16_t pci_id);
const CardType* find_card(std::string_view generation);

}  // namespace mlxq::sim
