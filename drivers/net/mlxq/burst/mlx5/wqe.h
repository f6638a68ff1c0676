// The send descriptors of ConnectX-4 and later: a control unit, an Ethernet unit whose last two
// bytes begin any inlined header, and then units of data.
#pragma once

#include <infiniband/mlx5dv.h>

#include "burst/tx_ring.h"

namespace mlxq::mlx5 {

constexpr uint8_t opcode_multi_packet = 0x29;
constexpr unsigned head_units = 2;
constexpr unsigned max_units = 60;
constexpr size_t header_at = unit_size + offsetof(mlx5_wqe_eth_seg, inline_hdr_start);
constexpr unsigned max_inline = max_units * unit_size - header_at;

constexpr uint8_t report_first_error = 1 << 2;

// Those of a descriptor that holds `header` inlined bytes and no other data.
constexpr unsigned units_with_header(unsigned header) {
    return units_for(header_at + header);
}

constexpr uint8_t checksum_bits(uint64_t flags) {
    constexpr uint8_t inner_ip = 1 << 4;
    constexpr uint8_t inner_l4 = 1 << 5;
    const auto bit = [flags](uint64_t flag, uint8_t value) {
        return (flags & flag) != 0 ? value : 0;
    };
    if ((flags & RTE_MBUF_F_TX_TUNNEL_MASK) != 0) {
        return bit(RTE_MBUF_F_TX_OUTER_IP_CKSUM, MLX5_ETH_WQE_L3_CSUM) |
               bit(RTE_MBUF_F_TX_IP_CKSUM, inner_ip) | bit(l4_checksum_flag, inner_l4);
    }
    return bit(RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_OUTER_IP_CKSUM, MLX5_ETH_WQE_L3_CSUM) |
           bit(l4_checksum_flag, MLX5_ETH_WQE_L4_CSUM);
}

MLXQ_INLINE void write_control(uint8_t* wqe, uint32_t index, uint8_t opcode, uint32_t queue_number,
                               unsigned units) {
    store_be32(wqe, (index & 0xffff) << 8 | opcode);
    store_be32(wqe + 4, queue_number << 8 | units);
    store(wqe + 8, uint64_t{report_first_error} << 24);
}

// Comes before the header is copied, as it clears the header's first two bytes.
MLXQ_INLINE void write_ethernet(uint8_t* wqe, uint8_t checksums, uint16_t segment_size,
                                uint16_t header) {
    store(wqe + unit_size,
          uint64_t{checksums} << 32 | uint64_t{__builtin_bswap16(segment_size)} << 48);
    store(wqe + unit_size + 8, uint64_t{__builtin_bswap16(header)} << 32);
}

// Where to write a descriptor of up to `units`: in place, unless it could cross the ring's end.
MLXQ_INLINE uint8_t* open_descriptor(TxRing& ring, unsigned units) {
    return blocks_for(units) <= ring.blocks_until_end() ? ring.block(ring.block_head)
                                                        : ring.staging;
}

[[gnu::cold, gnu::noinline]] inline void copy_staged(TxRing& ring, unsigned blocks) {
    for (unsigned index = 0; index < blocks; ++index) {
        std::memcpy(ring.block(ring.block_head + index), ring.staging + index * block_size,
                    block_size);
    }
}

MLXQ_INLINE void close_descriptor(TxRing& ring, uint8_t* wqe, uint8_t opcode, unsigned units) {
    write_control(wqe, ring.block_head, opcode, ring.queue_number, units);
    if (wqe == ring.staging) [[unlikely]] {
        copy_staged(ring, blocks_for(units));
        wqe = ring.block(ring.block_head);
    }
    ring.last_descriptor = wqe;
    ring.block_head += blocks_for(units);
}

MLXQ_INLINE unsigned free_units(const TxRing& ring) {
    return ring.free_blocks() * (block_size / unit_size);
}

}  // namespace mlxq::mlx5
