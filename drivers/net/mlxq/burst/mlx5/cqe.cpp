#include "cqe.h"

namespace mlxq::mlx5 {

constexpr std::array<PacketKind, 2048> kinds = kind_table<2048>([](uint32_t bits) {
    enum { tcp = 1, udp, tcp_empty_ack, tcp_with_ack };
    const uint32_t l3 = bits >> 2 & 3;
    const uint32_t l4 = bits >> 4 & 7;
    return Parsed{
        .tunnel = (bits & kind_bit::tunnel) != 0,
        .outer_ipv4 = (bits & kind_bit::outer_ipv6) == 0,
        .ipv4 = l3 == MLX5_CQE_L3_HDR_TYPE_IPV4,
        .ipv6 = l3 == MLX5_CQE_L3_HDR_TYPE_IPV6,
        .fragment = (bits & kind_bit::fragment) != 0,
        .tcp = l4 == tcp || l4 == tcp_empty_ack || l4 == tcp_with_ack,
        .udp = l4 == udp,
        .ip_good = (bits & kind_bit::ip_good) != 0,
        .l4_good = (bits & kind_bit::l4_good) != 0,
    };
});

}  // namespace mlxq::mlx5
