// The completions of ConnectX-3.
#pragma once

#include <infiniband/mlx4dv.h>

#include "burst/packet_kind.h"
#include "burst/rx_extras.h"

namespace mlxq::mlx4 {

// The bits of a kind: status bits 22 to 28, 12 and 2, then bits 25 and 27 of vlan_my_qpn.
namespace kind_bit {
constexpr uint32_t ipv4 = 1 << 0;
constexpr uint32_t ipv4_fragment = 1 << 1;
constexpr uint32_t ipv6 = 1 << 2;
constexpr uint32_t ipv4_options = 1 << 3;
constexpr uint32_t tcp = 1 << 4;
constexpr uint32_t udp = 1 << 5;
constexpr uint32_t ip_good = 1 << 6;
constexpr uint32_t ipv6_fragment = 1 << 7;
constexpr uint32_t outer_ipv4 = 1 << 8;
constexpr uint32_t l4_good = 1 << 9;
constexpr uint32_t tunnel = 1 << 10;
}  // namespace kind_bit

[[gnu::visibility("hidden")]] extern const std::array<PacketKind, 2048> kinds;

constexpr uint32_t kind_mask(bool checksums, bool tunnels) {
    return 0x7ff & ~(checksums ? 0 : kind_bit::ip_good | kind_bit::l4_good) &
           ~(tunnels ? 0 : kind_bit::tunnel);
}

template <size_t entry_size>
struct Cqe {
    static constexpr size_t stride = entry_size;
    static constexpr size_t size = sizeof(mlx4_cqe);
    static constexpr bool compresses = false;
    static constexpr size_t hash_at = offsetof(mlx4_cqe, immed_rss_invalid);
    static constexpr size_t length_at = offsetof(mlx4_cqe, byte_cnt);
    static constexpr size_t syndrome_at = offsetof(mlx4_err_cqe, syndrome);
    static constexpr size_t descriptor_at = offsetof(mlx4_cqe, wqe_index);

    static bool is_written(uint8_t status, uint32_t lap) {
        return ((status ^ lap << 7) & MLX4_CQE_OWNER_MASK) == 0;
    }

    static Entry classify(const uint8_t* cqe, uint8_t status) {
        if ((status & MLX4_CQE_OPCODE_MASK) == MLX4_CQE_OPCODE_ERROR) [[unlikely]] {
            const bool too_long = (status & MLX4_CQE_IS_SEND_MASK) == 0 &&
                                  cqe[syndrome_at] == MLX4_CQE_SYNDROME_LOCAL_LENGTH_ERR;
            return too_long ? Entry::bad_frame : Entry::failure;
        }
        const bool is_receive = (status & MLX4_CQE_IS_SEND_MASK) == 0;
        return is_receive && has_bad_fcs(cqe, 1) ? Entry::bad_frame : Entry::done;
    }

    // Whether any of `count` CQEs has MLX4_CQE_BAD_FCS (Linux's mlx4/cq.h). A port delivers such
    // frames once the kernel's interface has rx-all on.
    MLXQ_INLINE static bool has_bad_fcs(const uint8_t* cqe, size_t count) {
        constexpr uint8_t bad_fcs = 1 << 4;
        uint8_t flags = 0;
        for (size_t index = 0; index < count; ++index) {
            flags |= cqe[index * stride + offsetof(mlx4_cqe, status) + 3];
        }
        return (flags & bad_fcs) != 0;
    }

    static bool is_flush(const uint8_t* cqe) {
        return cqe[syndrome_at] == MLX4_CQE_SYNDROME_WR_FLUSH_ERR;
    }

    static const PacketKind& kind(const uint8_t* cqe, uint32_t mask) {
        const uint32_t status = load_be32(cqe + offsetof(mlx4_cqe, status));
        const uint32_t tunnel = uint32_t{cqe[offsetof(mlx4_cqe, vlan_my_qpn)]} << 7;
        return kinds[((status >> 22 & 0x7f) | (status >> 5 & kind_bit::ipv6_fragment) |
                      (status << 7 & kind_bit::l4_good) |
                      (tunnel & (kind_bit::outer_ipv4 | kind_bit::tunnel))) &
                     mask];
    }

    static void add_extras(const RxRing& ring, const uint8_t* entry, rte_mbuf& packet) {
        const auto& cqe = *reinterpret_cast<const mlx4_cqe*>(entry);
        if ((ring.extras.get() & extra::timestamp) != 0) {
            // The card carries into the high part one tick late.
            const uint16_t low = cqe.ts_15_8 << 8 | cqe.ts_7_0;
            const uint32_t high = rte_be_to_cpu_32(cqe.ts_47_16) + (low == 0 ? 1 : 0);
            set_timestamp(ring, packet, uint64_t{high} << 16 | low);
        }
    }
};

}  // namespace mlxq::mlx4
