// The completions of ConnectX-4 and later.
#pragma once

#include <infiniband/mlx5dv.h>

#include "burst/packet_kind.h"
#include "burst/rx_extras.h"

namespace mlxq::mlx5 {

constexpr uint8_t invalid_status = MLX5_CQE_INVALID << 4;

// The bits of a kind: hds_ip_ext and l4_hdr_type_etc as one word, over the entry's first two bits.
namespace kind_bit {
constexpr uint32_t tunnel = 1 << 0;
constexpr uint32_t outer_ipv6 = 1 << 1;
constexpr uint32_t headers = 0xfc;
constexpr uint32_t fragment = 1 << 7;
constexpr uint32_t ip_good = MLX5_CQE_L3_OK << 8;
constexpr uint32_t l4_good = MLX5_CQE_L4_OK << 8;
}  // namespace kind_bit

[[gnu::visibility("hidden")]] extern const std::array<PacketKind, 2048> kinds;

constexpr uint32_t kind_mask(bool checksums) {
    return kind_bit::headers | (checksums ? kind_bit::ip_good | kind_bit::l4_good : 0);
}

template <size_t entry_size>
struct Cqe {
    static constexpr size_t stride = entry_size;
    static constexpr size_t size = sizeof(mlx5_cqe64);
    static constexpr bool compresses = true;
    static constexpr size_t hash_at = 12;
    static constexpr size_t length_at = offsetof(mlx5_cqe64, byte_cnt);
    static constexpr size_t syndrome_at = offsetof(mlx5_err_cqe, syndrome);
    static constexpr size_t descriptor_at = offsetof(mlx5_cqe64, wqe_counter);

    static bool is_written(uint8_t status, uint32_t lap) {
        return ((status ^ lap) & MLX5_CQE_OWNER_MASK) == 0 && status < invalid_status;
    }

    static Entry classify(const uint8_t* cqe, uint8_t status) {
        constexpr uint8_t compressed = 3 << 2;
        if (status >> 4 > MLX5_CQE_RESP_SEND_INV) [[unlikely]] {
            const bool too_long = status >> 4 == MLX5_CQE_RESP_ERR &&
                                  cqe[syndrome_at] == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
            return too_long ? Entry::bad_frame : Entry::failure;
        }
        return (status & compressed) == compressed ? Entry::group : Entry::done;
    }

    static bool has_bad_fcs(const uint8_t*, size_t) { return false; }

    static bool is_flush(const uint8_t* cqe) {
        return cqe[syndrome_at] == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    }

    static const PacketKind& kind(const uint8_t* cqe, uint32_t mask) {
        // Loading the two bytes before them too saves widening.
        const uint32_t headers = load_be32(cqe + offsetof(mlx5_cqe64, hds_ip_ext) - 2);
        return kinds[(headers & mask) | (cqe[0] & (kind_bit::tunnel | kind_bit::outer_ipv6))];
    }

    static void add_extras(const RxRing& ring, const uint8_t* entry, rte_mbuf& packet) {
        const auto& cqe = *reinterpret_cast<const mlx5_cqe64*>(entry);
        const uint8_t extras = ring.extras.get();
        if ((extras & extra::stripped_vlan) != 0 && (cqe.l4_hdr_type_etc & 1) != 0) {
            set_stripped_vlan(packet, rte_be_to_cpu_16(cqe.vlan_info));
        }
        if ((extras & extra::mark) != 0) {
            set_mark(packet, rte_be_to_cpu_32(cqe.sop_drop_qpn) & flag_tag);
        }
        if ((extras & extra::timestamp) != 0) {
            set_timestamp(ring, packet, rte_be_to_cpu_64(cqe.timestamp));
        }
    }
};

}  // namespace mlxq::mlx5
