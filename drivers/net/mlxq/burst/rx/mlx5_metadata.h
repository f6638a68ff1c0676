// What an mlx5 Rx CQE says of its packet. burst/common/mlx5_cqe.h has the layout.
#pragma once

#include "burst/common/mlx5_cqe.h"
#include "packet_type.h"
#include "slow_offloads.h"

namespace mlxq::mlx5 {

// The type table's index is hds_ip_ext and l4_hdr_type_etc as one word. Its two lowest bits are
// replaced by those of the CQE's first byte.
namespace type_bit {
constexpr uint32_t tunnel = 1 << 0;
constexpr uint32_t outer_ipv6 = 1 << 1;
constexpr uint32_t headers = 0xfc;
constexpr uint32_t fragment = 1 << 7;
constexpr uint32_t ip_good = MLX5_CQE_L3_OK << 8;
constexpr uint32_t l4_good = MLX5_CQE_L4_OK << 8;
}  // namespace type_bit

[[gnu::visibility("hidden")]] inline constexpr auto types = type_table([](uint32_t bits) {
    enum { tcp = 1, udp, tcp_empty_ack, tcp_with_ack };
    const uint32_t l3 = bits >> 2 & 3;
    const uint32_t l4 = bits >> 4 & 7;
    return Parsed{
        .tunnel = (bits & type_bit::tunnel) != 0,
        .outer_ipv4 = (bits & type_bit::outer_ipv6) == 0,
        .ipv4 = l3 == MLX5_CQE_L3_HDR_TYPE_IPV4,
        .ipv6 = l3 == MLX5_CQE_L3_HDR_TYPE_IPV6,
        .fragment = (bits & type_bit::fragment) != 0,
        .tcp = l4 == tcp || l4 == tcp_empty_ack || l4 == tcp_with_ack,
        .udp = l4 == udp,
        .ip_good = (bits & type_bit::ip_good) != 0,
        .l4_good = (bits & type_bit::l4_good) != 0,
    };
});

constexpr uint32_t type_mask(bool checksums) {
    return type_bit::headers | (checksums ? type_bit::ip_good | type_bit::l4_good : 0);
}

template <size_t stride>
struct RxCqe : Cqe<stride> {
    static constexpr bool compresses = true;

    static const TypeAndFlags& type(const uint8_t* cqe, uint32_t mask) {
        // Loading the two bytes before the fields too saves an instruction to widen them.
        const uint32_t headers = load_be32(cqe + offsetof(mlx5_cqe64, hds_ip_ext) - 2);
        return types[(headers & mask) | (cqe[0] & (type_bit::tunnel | type_bit::outer_ipv6))];
    }

    MLXQ_INLINE static void add_slow_offloads(const RxRing& ring, const CqeRun& run) {
        const uint8_t offloads = ring.slow_offloads.get();
        if ((offloads & SlowOffloads::stripped_vlan) != 0) {
            run.for_each<mlx5_cqe64>([](const mlx5_cqe64& cqe, rte_mbuf& packet) {
                if ((cqe.l4_hdr_type_etc & 1) != 0) {
                    packet.ol_flags |= RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
                    packet.vlan_tci = rte_be_to_cpu_16(cqe.vlan_info);
                }
            });
        }
        if ((offloads & SlowOffloads::mark) != 0) {
            run.for_each<mlx5_cqe64>([](const mlx5_cqe64& cqe, rte_mbuf& packet) {
                set_mark(packet, load_be32(&cqe.sop_drop_qpn) & flag_tag);
            });
        }
        if ((offloads & SlowOffloads::timestamp) != 0) {
            run.for_each<mlx5_cqe64>([&](const mlx5_cqe64& cqe, rte_mbuf& packet) {
                set_timestamp(ring, packet, __builtin_bswap64(cqe.timestamp));
            });
        }
    }
};

}  // namespace mlxq::mlx5
