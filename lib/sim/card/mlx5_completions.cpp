#include <infiniband/mlx5dv.h>

#include "card/completion_queue.h"
#include "pipeline/checksum.h"

namespace mlxq::sim {
namespace {

// mlx5dv.h hides the Ethernet fields. These follow struct mlx5_cqe64 in the kernel's
// include/linux/mlx5/device.h.
struct Cqe {
    uint8_t tunnel;
    std::array<uint8_t, 11> unused0;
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

struct MiniCqe {
    uint32_t hash_or_checksum;
    uint32_t length;
};
constexpr size_t minis_per_entry = 8;

constexpr uint8_t format_compressed = 3 << 2;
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
    return ip << 2 | static_cast<uint8_t>(hash.transport) << 6;
}

// The fields that the members of a compressed group must share.
Cqe shared_fields(const Origin& origin, const Arrival& arrival, Placement placement) {
    const Layer& outer = arrival.headers.outer;
    Cqe cqe{};
    if (arrival.is_tunnel()) {
        cqe.tunnel = tunnel_present | (outer.ip_version == 6 ? tunnel_outer_ipv6 : 0);
    }
    cqe.hash_type = hash_type(arrival.hash);
    cqe.checks = checks(arrival);
    cqe.header_types = header_types(arrival.frame, arrival.described());
    if (placement.vlan_stripped) {
        cqe.header_types |= vlan_stripped;
        cqe.vlan = htobe16(outer.tci);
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
        // net/mlx5 counts send completions in 16 bits, and cards take that.
        record_mask_ = std::max(1U << 16, 2 * ring.count()) - 1;
    }

    void received(const Origin& origin, const Arrival& arrival, Placement placement) override {
        record_mask_ = index_mask;
        const Cqe shared = shared_fields(origin, arrival, placement);
        if (origin.queue_number != group_.queue_number ||
            std::memcmp(&shared, &group_.shared, sizeof shared) != 0) {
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
        cqe.length = htobe32(placement.length);
        cqe.timestamp = htobe64(clock_.stamp());
        cqe.index = htobe16(origin.index);

        if (minis_.empty()) {
            const uint32_t to_ring_end = ring_.count() - (*index & (ring_.count() - 1));
            group_ = {shared, cqe, origin.queue_number, *index,
                      std::min(chance_.up_to(compression_.longest), to_ring_end)};
        }
        minis_.push_back(mini_of(cqe));
        if (minis_.size() >= group_.limit) {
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
    struct Group {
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

    MiniCqe mini_of(const Cqe& cqe) const {
        MiniCqe mini{cqe.hash, cqe.length};
        if (compression_.format == MiniFormat::checksum) {
            store(&mini.hash_or_checksum, std::array{cqe.checksum, cqe.index});
        }
        return mini;
    }

    // A group of n takes n entries: its title, then arrays of eight at 1, 8, 16 and so on. The
    // entries between them are left as they were.
    void publish_held() override {
        if (minis_.empty()) {
            return;
        }
        if (const size_t size = minis_.size(); size > 1) {
            minis_.resize(round_up(size, minis_per_entry));
            for (size_t first = 0; first < size; first += minis_per_entry) {
                write(group_.start + std::max<size_t>(first, 1),
                      {reinterpret_cast<const uint8_t*>(&minis_[first]), sizeof(Cqe)},
                      Direction::rx);
            }
            group_.title.length = htobe32(size);
            group_.title.op_own |= format_compressed;
            run().compressed_groups.add();
        }
        pass_ownership(group_.start, group_.title, Direction::rx);
        minis_.clear();
    }

    template <typename Entry>
    void append(const Entry& cqe, Direction direction) {
        publish_held();
        if (const auto index = claim()) {
            pass_ownership(*index, cqe, direction);
        }
    }

    template <typename Entry>
    void pass_ownership(uint32_t index, Entry cqe, Direction direction) {
        cqe.op_own |= odd_lap(index) ? MLX5_CQE_OWNER_MASK : 0;
        write(index, bytes_of(cqe), direction);
    }

    Compression compression_;
    Chance& chance_;
    Group group_{};
    std::vector<MiniCqe> minis_;  // The members of the open group.
};

}  // namespace

std::unique_ptr<CompletionQueue> make_mlx5_cq(uint32_t number, const Ring& ring, Clock& clock,
                                              Compression compression, Chance& chance) {
    return std::make_unique<Mlx5CompletionQueue>(number, ring, clock, compression, chance);
}

}  // namespace mlxq::sim
