// The cards, by PCI id.
#pragma once

#include <array>
#include <cstdint>

namespace mlxq {

constexpr uint16_t mellanox = 0x15b3;

// Each family has a kernel driver, an rdma-core provider, and a back end in the driver.
enum class Family : uint8_t { mlx4, mlx5 };
constexpr std::array family_names{"mlx4", "mlx5"};

struct Model {
    uint16_t id;
    const char* name;
    Family family = Family::mlx5;
    bool is_vf = false;

    // Only DevX could ask the card, so this goes by its id, as in net/mlx5 without DevX.
    constexpr bool needs_inlined_header() const { return id >= 0x1013 && id <= 0x1016; }
    constexpr bool may_have_two_ports() const { return family == Family::mlx4; }
    constexpr bool is_connectx3_pro() const { return id == 0x1007; }
    // From ConnectX-9 on, rules can be made only by hardware steering (DPDK's commit c289235808).
    constexpr bool has_verbs_steering() const { return id != 0x1025 && id != 0xa2df; }
};

inline constexpr std::array models{
    Model{0x1003, "ConnectX-3", Family::mlx4},
    Model{0x1004, "ConnectX-3 VF", Family::mlx4, true},
    Model{0x1007, "ConnectX-3 Pro", Family::mlx4},
    Model{0x1013, "ConnectX-4"},
    Model{0x1014, "ConnectX-4 VF", Family::mlx5, true},
    Model{0x1015, "ConnectX-4 Lx"},
    Model{0x1016, "ConnectX-4 Lx VF", Family::mlx5, true},
    Model{0x1017, "ConnectX-5"},
    Model{0x1018, "ConnectX-5 VF", Family::mlx5, true},
    Model{0x1019, "ConnectX-5 Ex"},
    Model{0x101a, "ConnectX-5 Ex VF", Family::mlx5, true},
    Model{0x101b, "ConnectX-6"},
    Model{0x101c, "ConnectX-6 VF", Family::mlx5, true},
    Model{0x101d, "ConnectX-6 Dx"},
    Model{0x101e, "ConnectX VF", Family::mlx5, true},
    Model{0x101f, "ConnectX-6 Lx"},
    Model{0x1021, "ConnectX-7"},
    Model{0x1023, "ConnectX-8"},
    Model{0x1025, "ConnectX-9"},
    Model{0xa2d2, "BlueField"},
    Model{0xa2d3, "BlueField VF", Family::mlx5, true},
    Model{0xa2d6, "BlueField-2"},
    Model{0xa2dc, "BlueField-3"},
    Model{0xa2df, "BlueField-4"},
};

constexpr const Model* find_model(unsigned id) {
    for (const Model& model : models) {
        if (model.id == id) {
            return &model;
        }
    }
    return nullptr;
}

}  // namespace mlxq
