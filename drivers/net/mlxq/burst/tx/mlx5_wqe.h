// The send WQE of ConnectX-4 and later: mlx5_wqe_ctrl_seg, mlx5_wqe_eth_seg and mlx5_wqe_data_seg
// in rdma-core's mlx5dv.h. All is big-endian.
//
//   control    0  opmod (1), the index of the WQE's first WQEBB (2), the opcode (1)
//   segment    4  the QP's number (3), the WQE's size in 16-byte DS (1)
//              8  signature (1), unused (2), fm_ce_se (1): whether the card is to write a CQE
//             12  imm, unused
//   Ethernet  16  offsets (4) for the software parser: see software_parser.h
//   segment   20  cs_flags (1): the checksums to fill in; swp_flags (1); mss (2), for TSO
//             24  reserved
//             28  inline_hdr_sz (2), and from 30 on that many bytes of the frame, padded to a DS
//   data      32, or after the inlined bytes: byte_count (4), lkey (4), address (8) for each buffer
//
// With the opcode SEND or TSO, the inlined bytes and the buffers make one packet. In an enhanced
// multi-packet WQE (eMPW) each data segment is a packet of its own, and may hold it inline: then
// bit 31 of byte_count is set, and the frame follows that word, padded to a DS.
//
// A WQE may wrap around the end of the SQ. The card runs it once the doorbell record counts its
// WQEBBs and the first 8 bytes of the last WQE have been written to the doorbell register.
#pragma once

#include <infiniband/mlx5dv.h>

#include "direct_ring.h"

namespace mlxq::mlx5 {

constexpr uint8_t opcode_multi_packet = 0x29;
constexpr unsigned head_ds = 2;  // The control and Ethernet segments.
constexpr unsigned max_ds = 60;  // The size field could count to 63, but net/mlx5 stops here too.
constexpr size_t header_at = ds_size + offsetof(mlx5_wqe_eth_seg, inline_hdr_start);
constexpr unsigned max_inline = max_ds * ds_size - header_at;

// In fm_ce_se: write a CQE only if this WQE is the first to fail (MLX5_COMP_ONLY_FIRST_ERR in
// DPDK).
constexpr uint8_t report_first_error = 1 << 2;
// libmlx5's way to ask for no CQE. We use it only to know the first of two WQEs for one packet.
constexpr uint8_t packet_goes_on = 0;

// The size of a WQE that holds `header` inlined bytes, before its data segments.
constexpr unsigned ds_with_header(unsigned header) {
    return ds_for(header_at + header);
}

// The first eight bytes of the Ethernet segment for a packet's ol_flags, but for the MSS.
MLXQ_INLINE uint64_t offload_word(const Mlx5TxRing& ring, uint64_t flags) {
    constexpr uint8_t inner_ip = 1 << 4;
    constexpr uint8_t inner_l4 = 1 << 5;
    const auto cs_flag = [flags](uint64_t flag, uint64_t value) {
        return when((flags & flag) != 0, value << 32);
    };
    if (flags == 0) {
        return 0;
    }
    if ((flags & RTE_MBUF_F_TX_TUNNEL_MASK) != 0) {
        return cs_flag(RTE_MBUF_F_TX_OUTER_IP_CKSUM, MLX5_ETH_WQE_L3_CSUM) |
               cs_flag(RTE_MBUF_F_TX_IP_CKSUM, inner_ip) | cs_flag(l4_checksum_flag, inner_l4) |
               ring.parser_hints;
    }
    return cs_flag(RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_OUTER_IP_CKSUM, MLX5_ETH_WQE_L3_CSUM) |
           cs_flag(l4_checksum_flag, MLX5_ETH_WQE_L4_CSUM);
}

MLXQ_INLINE void write_control_segment(uint8_t* wqe, uint32_t index, uint8_t opcode,
                                       uint32_t qp_number, unsigned ds_count) {
    store_be32(wqe, (index & 0xffff) << 8 | opcode);
    store_be32(wqe + 4, qp_number << 8 | ds_count);
    store(wqe + 8, uint64_t{report_first_error} << 24);
}

// Call this before the header is copied in, because it clears the header's first two bytes.
MLXQ_INLINE void write_ethernet_segment(uint8_t* wqe, uint64_t offloads, uint16_t mss,
                                        uint16_t header) {
    store(wqe + ds_size, offloads | uint64_t{__builtin_bswap16(mss)} << 48);
    store(wqe + ds_size + 8, uint64_t{__builtin_bswap16(header)} << 32);
}

// Returns where to write a WQE of up to `ds_count`: in place, unless it could wrap around the SQ.
MLXQ_INLINE uint8_t* begin_wqe(DirectTxRing& ring, unsigned ds_count) {
    return likely(wqebbs_for(ds_count) <= ring.wqebbs_until_end()) ? ring.wqebb(ring.wqebb_head)
                                                                   : ring.staging;
}

[[gnu::cold, gnu::noinline]] inline void copy_staged(DirectTxRing& ring, unsigned wqebbs) {
    for (unsigned index = 0; index < wqebbs; ++index) {
        std::memcpy(ring.wqebb(ring.wqebb_head + index), ring.staging + index * wqebb_size,
                    wqebb_size);
    }
}

// Adds the control segment, moves a staged WQE into the SQ, and advances the head.
MLXQ_INLINE void finish_wqe(DirectTxRing& ring, uint8_t* wqe, uint8_t opcode, unsigned ds_count) {
    write_control_segment(wqe, ring.wqebb_head, opcode, ring.qp_number, ds_count);
    if (wqe == ring.staging) [[unlikely]] {
        copy_staged(ring, wqebbs_for(ds_count));
        wqe = ring.wqebb(ring.wqebb_head);
    }
    ring.last_wqe = wqe;
    ring.wqebb_head += wqebbs_for(ds_count);
}

MLXQ_INLINE unsigned free_ds(const DirectTxRing& ring) {
    return ring.free_wqebbs() * (wqebb_size / ds_size);
}

}  // namespace mlxq::mlx5
