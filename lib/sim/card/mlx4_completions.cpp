#include <infiniband/mlx4dv.h>

#include "card/completion_queue.h"
#include "pipeline/checksum.h"

namespace mlxq::sim {
namespace {

// A ConnectX-3's CQE (struct mlx4_cqe in mlx4dv.h) is 32 big-endian bytes. In a ring with 64-byte
// slots, it is the second half of each.
//
//    0  vlan_my_qpn        tunnel bits, and the QP number in bits 23:0
//    4  immed_rss_invalid  RSS hash
//   12  ts_47_16           timestamp, whose low bits are at 29 and 30
//   16  status             packet type and checksum bits
//   20  byte_cnt           frame length
//   24  wqe_index          the WQE that is complete
//   26  checksum           an error CQE (struct mlx4_err_cqe) has its syndrome at 27
//   31  owner_sr_opcode    bit 7: owner, which flips each lap; bit 6: send; bits 4:0: opcode
//
// mlx4dv.h leaves out these bits of `status` and `vlan_my_qpn`. They come from the kernel's
// include/linux/mlx4/cq.h and DPDK's mlx4_prm.h.
constexpr uint32_t status_bad_fcs = 1U << 4;
constexpr uint32_t status_ipv6_fragment = 1U << 12;
constexpr uint32_t status_ipv4_fragment = 1U << 23;
constexpr uint32_t status_ipv6 = 1U << 24;
constexpr uint32_t status_ipv4_options = 1U << 25;
constexpr uint32_t status_tcp = 1U << 26;
constexpr uint32_t status_udp = 1U << 27;
constexpr uint32_t tunnel_outer_ipv4 = 1U << 25;
constexpr uint32_t tunnel_outer_transport_ok = 1U << 26;
constexpr uint32_t tunnel_present = 1U << 27;
constexpr uint32_t tunnel_outer_ip_ok = 1U << 31;

// The kernel fills a new ring with this byte, which sets every owner bit.
constexpr int initial_byte = 0xcc;

constexpr uint32_t when(bool condition, uint32_t bits) {
    return condition ? bits : 0;
}

uint32_t status_of(Bytes frame, const Layer& layer) {
    const bool ipv4 = layer.ip_version == 4;
    const bool ipv6 = layer.ip_version == 6;
    const bool whole = layer.whole_transport();
    return when(ipv4, MLX4_CQE_STATUS_IPV4_PKT) | when(ipv6, status_ipv6) |
           when(ipv4 && layer.has_options, status_ipv4_options) |
           when(layer.is_fragment, ipv4 ? status_ipv4_fragment : status_ipv6_fragment) |
           when(whole, layer.transport == Transport::tcp ? status_tcp : status_udp) |
           when(ip_header_ok(frame, layer), MLX4_CQE_STATUS_IP_HDR_CSUM_OK) |
           when(transport_checksum_ok(frame, layer), MLX4_CQE_STATUS_TCP_UDP_CSUM_OK);
}

uint32_t tunnel_bits(Bytes frame, const Layer& outer) {
    return tunnel_present | when(outer.ip_version == 4, tunnel_outer_ipv4) |
           when(ip_header_ok(frame, outer), tunnel_outer_ip_ok) |
           when(transport_checksum_ok(frame, outer), tunnel_outer_transport_ok);
}

class Mlx4CompletionQueue : public CompletionQueue {
public:
    Mlx4CompletionQueue(uint32_t number, const Ring& ring, Clock& clock)
        : CompletionQueue(number, ring, clock) {
        std::memset(ring.entry(0), initial_byte, ring.memory().size);
    }

    void received(const Origin& origin, const Arrival& arrival, Placement placement) override {
        const uint32_t status = status_of(arrival.frame, arrival.described());
        mlx4_cqe cqe = stamped(origin);
        if (arrival.is_tunnel()) {
            cqe.vlan_my_qpn |= htobe32(tunnel_bits(arrival.frame, arrival.headers.outer));
        }
        cqe.immed_rss_invalid = htobe32(arrival.hash.value);
        cqe.status = htobe32(status | when(placement.has_bad_fcs, status_bad_fcs));
        cqe.byte_cnt = htobe32(placement.length);
        cqe.checksum = when((status & MLX4_CQE_STATUS_TCP_UDP_CSUM_OK) != 0, 0xffff);
        append(cqe, Direction::rx, MLX4_RECV_OPCODE_SEND);
    }

    void sent(const Origin& origin, uint8_t opcode) override {
        append(stamped(origin), Direction::tx, opcode);
    }

private:
    void write_error(const Origin& origin, Direction direction, Syndrome syndrome) override {
        mlx4_err_cqe cqe{};
        cqe.vlan_my_qpn = htobe32(origin.queue_number);
        cqe.wqe_index = htobe16(origin.index);
        cqe.syndrome = static_cast<uint8_t>(syndrome);
        append(cqe, direction, MLX4_CQE_OPCODE_ERROR);
    }

    bool arms_for_any_completion(uint32_t command) const override {
        return command == MLX4_CQ_DB_REQ_NOT;
    }

    mlx4_cqe stamped(const Origin& origin) {
        uint64_t now = clock_.stamp();
        if ((now & 0xffff) == 0) {
            // The kernel and libmlx4 decode a timestamp differently if its low 16 bits are zero.
            now = clock_.stamp();
        }
        mlx4_cqe cqe{};
        cqe.vlan_my_qpn = htobe32(origin.queue_number);
        cqe.wqe_index = htobe16(origin.index);
        cqe.ts_47_16 = htobe32(now >> 16);
        cqe.ts_15_8 = now >> 8;
        cqe.ts_7_0 = now;
        return cqe;
    }

    template <typename Cqe>
    void append(Cqe cqe, Direction direction, uint8_t opcode) {
        if (const auto index = claim()) {
            cqe.owner_sr_opcode = opcode | when(direction == Direction::tx, MLX4_CQE_IS_SEND_MASK) |
                                  when(odd_lap(*index), MLX4_CQE_OWNER_MASK);
            write(*index, bytes_of(cqe), direction);
        }
    }
};

}  // namespace

std::unique_ptr<CompletionQueue> make_mlx4_cq(uint32_t number, const Ring& ring, Clock& clock) {
    return std::make_unique<Mlx4CompletionQueue>(number, ring, clock);
}

}  // namespace mlxq::sim
