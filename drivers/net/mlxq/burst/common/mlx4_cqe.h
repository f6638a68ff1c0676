// The CQE of ConnectX-3: mlx4_cqe and mlx4_err_cqe in rdma-core's mlx4dv.h. All is big-endian.
//
//    0  vlan_my_qpn        bit 27: in a tunnel; bit 25: the outer header is IPv4
//    4  immed_rss_invalid  the RSS hash
//   12  ts_47_16           the timestamp, whose low bytes are at 29 and 30
//   16  status             the headers found, whether their checksums are good, and bit 4: bad FCS
//   20  byte_cnt
//   24  wqe_index          the WQEBB at which the send WQE starts
//   26  vendor_err, and at 27 the syndrome, in an error CQE
//   31  owner_sr_opcode    bit 7: owner; bit 6: a send; bits 0-4: the opcode
#pragma once

#include <infiniband/mlx4dv.h>

#include "cq.h"

namespace mlxq::mlx4 {

// The host picks a stride of 32 or 64 bytes.
template <size_t cqe_stride>
struct Cqe {
    static constexpr size_t stride = cqe_stride;
    static constexpr size_t size = sizeof(mlx4_cqe);
    static constexpr size_t hash_at = offsetof(mlx4_cqe, immed_rss_invalid);
    static constexpr size_t length_at = offsetof(mlx4_cqe, byte_cnt);
    static constexpr size_t wqe_index_at = offsetof(mlx4_cqe, wqe_index);
    static constexpr size_t syndrome_at = offsetof(mlx4_err_cqe, syndrome);
    static constexpr uint8_t flush_syndrome = MLX4_CQE_SYNDROME_WR_FLUSH_ERR;

    static bool is_written(uint8_t op_own, uint32_t lap) {
        return ((op_own ^ lap << 7) & MLX4_CQE_OWNER_MASK) == 0;
    }

    static CqeStatus status(const uint8_t* cqe, uint8_t op_own) {
        if ((op_own & MLX4_CQE_OPCODE_MASK) != MLX4_CQE_OPCODE_ERROR) [[likely]] {
            return CqeStatus::done;
        }
        const bool too_long = (op_own & MLX4_CQE_IS_SEND_MASK) == 0 &&
                              cqe[syndrome_at] == MLX4_CQE_SYNDROME_LOCAL_LENGTH_ERR;
        return too_long ? CqeStatus::too_long : CqeStatus::failure;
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
};

}  // namespace mlxq::mlx4
