#include <infiniband/mlx5dv.h>

#include "card/completion_queue.h"
#include "pipeline/checksum.h"

namespace mlxq::sim {
namespace {

// A 64-byte big-endian CQE. mlx5dv.h hides the Ethernet fields, so this follows struct mlx5_cqe64
// in the kernel's include/linux/mlx5/device.h:
//
//    0  tunnel        tls_outer_l3_tunneled
//    2  wqe_id        on a striding RQ, the WQE
//   12  hash          rss_hash_result
//   16  hash_type     rss_hash_type
//   20  checksum      check_sum
//   28  checks        hds_ip_ext: whether L2, L3 and L4 are good
//   29  header_types  l4_l3_hdr_type
//   30  vlan          vlan_info
//   32  user_index    srqn
//   44  length        byte_cnt; in a title CQE, the number of mini-CQEs. On a striding RQ it is
//                     bit 31: a filler; bits 29:16: the strides used; bits 15:0: the length
//   48  timestamp     timestamp_h and timestamp_l
//   56  tag_or_queue  sop_drop_qpn: the flow tag (Rx), or the opcode and QP number (Tx)
//   60  index         wqe_counter: the WQE or, on a striding RQ, the first stride
//   63  op_own        bits 7:4: opcode; bits 3:2: format; bit 0: owner, which flips each lap
struct Cqe {
    uint8_t tunnel;
    uint8_t reserved;
    uint16_t wqe_id;
    std::array<uint8_t, 8> unused0;
    uint32_t hash;
    uint8_t hash_type;
    std::array<uint8_t, 3> unused1;
    uint16_t checksum;
    std::array<uint8_t, 6> unused2;
    uint8_t checks;
    uint8_t header_types;
    uint16_t vlan;
    uint32_t user_index;
    std::array<uint8_t, 8> unused3;
    uint32_t length;
    uint64_t timestamp;
    uint32_t tag_or_queue;
    uint16_t index;
    uint8_t signature;
    uint8_t op_own;
};
static_assert(sizeof(Cqe) == sizeof(mlx5_cqe64));
static_assert(offsetof(Cqe, checks) == offsetof(mlx5_cqe64, hds_ip_ext));
static_assert(offsetof(Cqe, length) == offsetof(mlx5_cqe64, byte_cnt));

// What differs between the packets of a compressed session (struct mlx5_mini_cqe8, in the same
// header).
struct MiniCqe {
    uint32_t hash_or_checksum;
    uint32_t length;
};
constexpr size_t mini_cqes_per_slot = 8;

constexpr uint8_t format_compressed = 3 << 2;
constexpr uint32_t filler = 1U << 31;
constexpr uint8_t tunnel_present = 1 << 0;
constexpr uint8_t tunnel_outer_ipv6 = 1 << 1;
constexpr uint8_t vlan_stripped = 1 << 0;
constexpr uint8_t ip_options = 1 << 1;
constexpr uint8_t ip_fragment = 1 << 7;
enum TransportType : uint8_t { other, tcp_no_ack, udp, tcp_ack_alone, tcp_ack_and_data };

TransportType transport_type(Bytes frame, const Layer& layer) {
    if (layer.transport != Transport::tcp) {
        return layer.transport == Transport::udp ? udp : other;
    }
    const bool acknowledges = (frame[layer.l4 + 13] & 0x10) != 0;
    if (!acknowledges) {
        return tcp_no_ack;
    }
    return layer.end > layer.payload ? tcp_ack_and_data : tcp_ack_alone;
}

uint8_t header_types(Bytes frame, const Layer& layer) {
    if (layer.ip_version == 0) {
        return 0;
    }
    const uint8_t ip =
        layer.ip_version == 4 ? MLX5_CQE_L3_HDR_TYPE_IPV4 : MLX5_CQE_L3_HDR_TYPE_IPV6;
    return ip << 2 | transport_type(frame, layer) << 4 | (layer.has_options ? ip_options : 0) |
           (layer.is_fragment ? ip_fragment : 0);
}

uint8_t checks(const Arrival& arrival) {
    const bool ip_ok = ip_header_ok(arrival.frame, arrival.described()) &&
                       (!arrival.is_tunnel() || ip_header_ok(arrival.frame, arrival.headers.outer));
    return MLX5_CQE_L2_OK | (ip_ok ? MLX5_CQE_L3_OK : 0) |
           (transport_checksum_ok(arrival.frame, arrival.described()) ? MLX5_CQE_L4_OK : 0);
}

uint8_t hash_type(const Hash& hash) {
    const uint8_t ip = hash.ip_version == 0 ? 0 : hash.ip_version == 4 ? 1 : 2;
    return ip << 2 | (hash.has_spi ? 3 : static_cast<uint8_t>(hash.transport)) << 6;
}

// The fields that all packets of a compressed session must share, as only its title CQE has them.
Cqe shared_fields(const Origin& origin, const Arrival& arrival, Placement placement) {
    const Layer& outer = arrival.headers.outer;
    Cqe cqe{};
    if (arrival.is_tunnel()) {
        cqe.tunnel = tunnel_present | (outer.ip_version == 6 ? tunnel_outer_ipv6 : 0);
    }
    cqe.wqe_id = placement.strides != 0 ? htobe16(origin.index) : 0;
    cqe.hash_type = hash_type(arrival.hash);
    cqe.checks = checks(arrival);
    cqe.header_types = header_types(arrival.frame, arrival.described());
    if (placement.vlan_stripped) {
        cqe.header_types |= vlan_stripped;
        cqe.vlan = htobe16(outer.tags[0].tci);
    }
    cqe.user_index = htobe32(origin.user_index);
    cqe.tag_or_queue = htobe32(arrival.tag);
    cqe.op_own = MLX5_CQE_RESP_SEND << 4;
    return cqe;
}

class Mlx5CompletionQueue : public CompletionQueue {
public:
    Mlx5CompletionQueue(uint32_t number, const Ring& ring, Clock& clock, Compression compression,
                        Chance& chance)
        : CompletionQueue(number, ring, clock), compression_(compression), chance_(chance) {
        // net/mlx5 keeps a send CQ's consumer index in 16 bits, and real cards accept that.
        consumer_index_mask_ = std::max(1U << 16, 2 * ring.count()) - 1;
    }

    void received(const Origin& origin, const Arrival& arrival, Placement placement) override {
        consumer_index_mask_ = index_mask;
        const Cqe shared = shared_fields(origin, arrival, placement);
        if (origin.queue_number != session_.queue_number ||
            std::memcmp(&shared, &session_.shared, sizeof shared) != 0) {
            publish_held();
        }
        const auto index = claim();
        if (!index) {
            return;
        }
        Cqe cqe = shared;
        cqe.hash = htobe32(arrival.hash.value);
        cqe.checksum = internet_sum(arrival.frame.subspan(
            ethernet_header_size + (placement.vlan_stripped ? vlan_tag_size : 0)));
        cqe.length = htobe32((placement.is_filler ? filler : 0) |
                             uint32_t{placement.strides} << 16 | placement.length);
        cqe.timestamp = htobe64(clock_.stamp());
        cqe.index = htobe16(placement.strides != 0 ? placement.first_stride : origin.index);

        if (mini_cqes_.empty()) {
            const uint32_t to_ring_end = ring_.count() - (*index & (ring_.count() - 1));
            session_ = {shared, cqe, origin.queue_number, *index,
                        std::min(chance_.up_to(compression_.longest), to_ring_end)};
        }
        mini_cqes_.push_back(mini_cqe_of(cqe));
        if (mini_cqes_.size() >= session_.limit) {
            publish_held();
        }
    }

    void sent(const Origin& origin, uint8_t opcode) override {
        Cqe cqe{};
        cqe.user_index = htobe32(origin.user_index);
        cqe.timestamp = htobe64(clock_.stamp());
        cqe.tag_or_queue = htobe32(uint32_t{opcode} << 24 | origin.queue_number);
        cqe.index = htobe16(origin.index);
        cqe.op_own = MLX5_CQE_REQ << 4;
        append(cqe, Direction::tx);
    }

private:
    struct Session {
        Cqe shared;
        Cqe title;
        uint32_t queue_number;
        uint32_t start;
        uint32_t limit;
    };

    void write_error(const Origin& origin, Direction direction, Syndrome syndrome) override {
        mlx5_err_cqe cqe{};
        cqe.srqn = htobe32(origin.user_index);
        cqe.syndrome = static_cast<uint8_t>(syndrome);
        cqe.s_wqe_opcode_qpn = htobe32(origin.queue_number);
        cqe.wqe_counter = htobe16(origin.index);
        cqe.op_own = (direction == Direction::tx ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4;
        append(cqe, direction);
    }

    bool arms_for_any_completion(uint32_t command) const override {
        return command == MLX5_CQ_DB_REQ_NOT;
    }

    MiniCqe mini_cqe_of(const Cqe& cqe) const {
        MiniCqe mini{cqe.hash, cqe.length};
        if (compression_.format == MiniCqeFormat::checksum) {
            store(&mini.hash_or_checksum, std::array{cqe.checksum, cqe.index});
        }
        return mini;
    }

    // A compressed session of n packets takes n slots of the ring. The title CQE comes first, and
    // arrays of eight mini-CQEs follow at slots 1, 8, 16 and so on. The other slots are not
    // written.
    //
    //   slot   0       1           2..7     8            9..15    16
    //          title | minis 0-7 | unused | minis 8-15 | unused | minis 16-23 ...
    void publish_held() override {
        if (mini_cqes_.empty()) {
            return;
        }
        if (const size_t size = mini_cqes_.size(); size > 1) {
            mini_cqes_.resize(round_up(size, mini_cqes_per_slot));
            for (size_t first = 0; first < size; first += mini_cqes_per_slot) {
                write(session_.start + std::max<size_t>(first, 1),
                      {reinterpret_cast<const uint8_t*>(&mini_cqes_[first]), sizeof(Cqe)},
                      Direction::rx);
            }
            session_.title.length = htobe32(size);
            session_.title.op_own |= format_compressed;
            run().compressed_groups.add();
        }
        pass_ownership(session_.start, session_.title, Direction::rx);
        mini_cqes_.clear();
    }

    template <typename AnyCqe>
    void append(const AnyCqe& cqe, Direction direction) {
        publish_held();
        if (const auto index = claim()) {
            pass_ownership(*index, cqe, direction);
        }
    }

    template <typename AnyCqe>
    void pass_ownership(uint32_t index, AnyCqe cqe, Direction direction) {
        cqe.op_own |= odd_lap(index) ? MLX5_CQE_OWNER_MASK : 0;
        write(index, bytes_of(cqe), direction);
    }

    Compression compression_;
    Chance& chance_;
    Session session_{};
    std::vector<MiniCqe> mini_cqes_;  // The packets of the compressed session that is still open.
};

}  // namespace

std::unique_ptr<CompletionQueue> make_mlx5_cq(uint32_t number, const Ring& ring, Clock& clock,
                                              Compression compression, Chance& chance) {
    return std::make_unique<Mlx5CompletionQueue>(number, ring, clock, compression, chance);
}

}  // namespace mlxq::sim
