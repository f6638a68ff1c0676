// What a ConnectX-3's Rx CQE says of its packet. burst/common/mlx4_cqe.h has the layout.
#pragma once

#include "burst/common/mlx4_cqe.h"
#include "packet_type.h"
#include "slow_offloads.h"

namespace mlxq::mlx4 {

// The bits of the type table's index, and where each comes from.
namespace type_bit {
constexpr uint32_t ipv4 = 1 << 0;  // This and the next six are bits 22 to 28 of the status.
constexpr uint32_t ipv4_fragment = 1 << 1;
constexpr uint32_t ipv6 = 1 << 2;
constexpr uint32_t ipv4_options = 1 << 3;
constexpr uint32_t tcp = 1 << 4;
constexpr uint32_t udp = 1 << 5;
constexpr uint32_t ip_good = 1 << 6;
constexpr uint32_t ipv6_fragment = 1 << 7;  // Bit 12 of the status.
constexpr uint32_t outer_ipv4 = 1 << 8;     // Bit 25 of vlan_my_qpn.
constexpr uint32_t l4_good = 1 << 9;        // Bit 2 of the status.
constexpr uint32_t tunnel = 1 << 10;        // Bit 27 of vlan_my_qpn.
}  // namespace type_bit

[[gnu::visibility("hidden")]] inline constexpr auto types = type_table([](uint32_t bits) {
    const auto has = [bits](uint32_t any) { return (bits & any) != 0; };
    using namespace type_bit;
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

constexpr uint32_t type_mask(bool checksums, bool tunnels) {
    return 0x7ff & ~(checksums ? 0 : type_bit::ip_good | type_bit::l4_good) &
           ~(tunnels ? 0 : type_bit::tunnel);
}

template <size_t stride>
struct RxCqe : Cqe<stride> {
    static constexpr bool compresses = false;

    static const TypeAndFlags& type(const uint8_t* cqe, uint32_t mask) {
        // The product has bits 12 and 2 of the status again at 29 and 31, above bits 22 to 28.
        const uint32_t status =
            load_be32(cqe + offsetof(mlx4_cqe, status)) & (0x7f << 22 | 1 << 12 | 1 << 2);
        const uint32_t headers = status * (1 + (1U << 17) + (1U << 29)) >> 22;
        const uint32_t tunnel = uint32_t{cqe[offsetof(mlx4_cqe, vlan_my_qpn)]} << 7;
        return types[(headers | (tunnel & (type_bit::outer_ipv4 | type_bit::tunnel))) & mask];
    }

    MLXQ_INLINE static void add_slow_offloads(const RxRing& ring, const CqeRun& run) {
        if ((ring.slow_offloads.get() & SlowOffloads::timestamp) != 0) {
            run.for_each<mlx4_cqe>([&](const mlx4_cqe& cqe, rte_mbuf& packet) {
                // The card carries into the high part one tick late.
                const uint16_t low = cqe.ts_15_8 << 8 | cqe.ts_7_0;
                const uint32_t high = rte_be_to_cpu_32(cqe.ts_47_16) + (low == 0 ? 1 : 0);
                set_timestamp(ring, packet, uint64_t{high} << 16 | low);
            });
        }
    }
};

}  // namespace mlxq::mlx4
