// The CQE of ConnectX-4 and later: mlx5_cqe64 and mlx5_err_cqe in rdma-core's mlx5dv.h, and in
// Linux's mlx5/device.h for the fields that rdma-core leaves unnamed. All is big-endian.
//
//    0  tls_outer_l3_tunneled  bit 0: in a tunnel; bit 1: the outer header is IPv6
//   12  rss_hash_result
//   28  hds_ip_ext             bits 1 and 2: the L3 and L4 checksums are good
//   29  l4_hdr_type_etc        bit 0: a tag was stripped; bits 2-3: L3; 4-6: L4; 7: a fragment
//   30  vlan_info
//   44  byte_cnt
//   48  timestamp              an error CQE has vendor_err_synd at 54, and the syndrome at 55
//   56  sop_drop_qpn           bits 0-23: the flow tag
//   60  wqe_counter            the WQEBB at which the send WQE starts
//   63  op_own                 bit 0: owner; bits 2-3: the format; bits 4-7: the opcode
#pragma once

#include <infiniband/mlx5dv.h>

#include "cq.h"

namespace mlxq::mlx5 {

constexpr uint8_t invalid_op_own = MLX5_CQE_INVALID << 4;

// libmlx5 picks a stride of 64 or 128 bytes.
template <size_t cqe_stride>
struct Cqe {
    static constexpr size_t stride = cqe_stride;
    static constexpr size_t size = sizeof(mlx5_cqe64);
    static constexpr size_t hash_at = 12;
    static constexpr size_t length_at = offsetof(mlx5_cqe64, byte_cnt);
    static constexpr size_t wqe_index_at = offsetof(mlx5_cqe64, wqe_counter);
    static constexpr size_t syndrome_at = offsetof(mlx5_err_cqe, syndrome);
    static constexpr uint8_t flush_syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;

    static bool is_written(uint8_t op_own, uint32_t lap) {
        return ((op_own ^ lap) & MLX5_CQE_OWNER_MASK) == 0 && op_own < invalid_op_own;
    }

    static CqeStatus status(const uint8_t* cqe, uint8_t op_own) {
        constexpr uint8_t compressed = 3 << 2;
        if (op_own >> 4 > MLX5_CQE_RESP_SEND_INV) [[unlikely]] {
            const bool too_long = op_own >> 4 == MLX5_CQE_RESP_ERR &&
                                  cqe[syndrome_at] == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
            return too_long ? CqeStatus::too_long : CqeStatus::failure;
        }
        return (op_own & compressed) == compressed ? CqeStatus::compressed : CqeStatus::done;
    }

    static bool has_bad_fcs(const uint8_t*, size_t) { return false; }
};

}  // namespace mlxq::mlx5
