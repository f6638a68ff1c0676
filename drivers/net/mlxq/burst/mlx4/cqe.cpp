#include "cqe.h"

namespace mlxq::mlx4 {

constexpr std::array<PacketKind, 2048> kinds = kind_table<2048>([](uint32_t bits) {
    const auto has = [bits](uint32_t any) { return (bits & any) != 0; };
    using namespace kind_bit;
    return Parsed{
        .tunnel = has(tunnel),
        .outer_ipv4 = has(outer_ipv4),
        .ipv4 = !has(ipv6) && has(ipv4 | ipv4_fragment | ipv4_options),
        .ipv6 = has(ipv6),
        .fragment = has(ipv4_fragment) || (has(ipv6) && has(ipv6_fragment)),
        .tcp = has(tcp),
        .udp = has(udp),
        .ip_good = has(ip_good),
        .l4_good = has(l4_good),
    };
});

}  // namespace mlxq::mlx4
