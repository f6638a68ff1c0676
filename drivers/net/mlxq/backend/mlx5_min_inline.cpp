// The commands and their fields are named as in the kernel's mlx5_ifc.h.
#include "mlx5_min_inline.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <array>

namespace mlxq {
namespace {

// Runs a query, and returns the first word of the structure that follows the answer's header.
std::optional<uint32_t> first_word(ibv_context* context, uint16_t opcode, uint16_t op_mod,
                                   size_t size) {
    constexpr size_t header_words = 4;
    const std::array<uint32_t, header_words> request{htobe32(uint32_t{opcode} << 16),
                                                     htobe32(op_mod)};
    std::array<uint32_t, header_words + 1024> answer{};
    if (mlx5dv_devx_general_cmd(context, request.data(), sizeof request, answer.data(),
                                sizeof request + size) != 0) {
        return std::nullopt;
    }
    return be32toh(answer[header_words]);
}

}  // namespace

std::optional<unsigned> query_min_inline(ibv_context* context) {
    constexpr uint16_t query_hca_cap = 0x100;
    constexpr uint16_t current_ethernet_offloads = 1 << 1 | 1;
    constexpr uint16_t query_nic_vport_context = 0x754;
    enum WqeInlineMode : uint8_t { l2, vport_context, not_required };
    // By min_wqe_inline_mode, as net/mlx5 has them: nothing; up to L2, IPv6 or TCP; one unused; and
    // the same three inside VXLAN.
    constexpr std::array<uint8_t, 8> bytes{0, inlined_ethernet, 58, 78, 78, 92, 132, 152};

    const auto offloads = first_word(context, query_hca_cap, current_ethernet_offloads, 4096);
    if (!offloads) {
        return std::nullopt;
    }
    if (const unsigned mode = *offloads >> 12 & 3; mode != vport_context) {
        return mode == not_required ? 0 : inlined_ethernet;
    }
    const auto vport = first_word(context, query_nic_vport_context, 0, 256);
    return vport ? std::optional<unsigned>(bytes[*vport >> 24 & 7]) : std::nullopt;
}

}  // namespace mlxq
