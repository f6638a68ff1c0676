// The mlx4_ib driver, modelled on drivers/infiniband/hw/mlx4 of Linux 6.1.
#include <infiniband/mlx4dv.h>
#include <rdma/mlx4-abi.h>

#include <bit>

#include "kernel/driver.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

constexpr uint32_t max_slots = 16384;
constexpr uint32_t max_requests = max_slots - 33;
constexpr uint32_t max_segments = 32;
constexpr uint32_t max_table_size = 128;
constexpr unsigned max_priority = 0xfff;
constexpr unsigned min_send_stride_log = 6;
constexpr unsigned max_send_stride_log = 10;

constexpr uint64_t ipv4_fields = MLX4_IB_RX_HASH_SRC_IPV4 | MLX4_IB_RX_HASH_DST_IPV4;
constexpr uint64_t ipv6_fields = MLX4_IB_RX_HASH_SRC_IPV6 | MLX4_IB_RX_HASH_DST_IPV6;
constexpr uint64_t tcp_fields = MLX4_IB_RX_HASH_SRC_PORT_TCP | MLX4_IB_RX_HASH_DST_PORT_TCP;
constexpr uint64_t udp_fields = MLX4_IB_RX_HASH_SRC_PORT_UDP | MLX4_IB_RX_HASH_DST_PORT_UDP;

constexpr size_t doorbell_page = Hardware::first_doorbell_page;
constexpr size_t blueflame_page = doorbell_page + 1;

// A QP's two rings share a buffer, and the one with the larger stride comes first.
struct Rings {
    Ring sends;
    Ring receives;
};

Rings lay_out(uint64_t buffer, uint64_t doorbell_record, uint32_t send_slots, uint32_t send_stride,
              uint32_t requests, uint32_t segments) {
    require(requests != 0 && requests <= max_requests && segments != 0 && segments <= max_segments);
    const uint32_t count = std::bit_ceil(requests);
    const uint32_t stride = std::bit_ceil(segments) * DataSegment::size;
    const bool receives_first = stride > send_stride;
    return {
        {buffer + (receives_first ? count * stride : 0), send_slots, send_stride, doorbell_record},
        {buffer + (receives_first ? 0 : send_slots * send_stride), count, stride, doorbell_record}};
}

// The kernel gives the card whole pages, and no offset into the first.
void check_alignment(uint64_t buffer) {
    if (buffer % Hardware::page_size() != 0) {
        violation("ring_alignment", "the ring at {:#x} does not start a page", buffer);
    }
}

bool all_or_nothing(Bytes mask) {
    return std::ranges::count(mask, 0) == std::ssize(mask) ||
           std::ranges::count(mask, 0xff) == std::ssize(mask);
}

Rule read_specs(const FlowRequest& request, Receiver& receiver) {
    Rule rule;
    rule.receiver = &receiver;
    for (const FlowSpec& spec : request.specs) {
        const bool is_ipv4 = spec.type == IBV_FLOW_SPEC_IPV4;
        require(!spec.inner && (is_ipv4 || spec.type == IBV_FLOW_SPEC_ETH ||
                                spec.type == IBV_FLOW_SPEC_TCP || spec.type == IBV_FLOW_SPEC_UDP));
        if (is_ipv4) {
            const auto mask = spec.mask<ib_uverbs_flow_ipv4_filter>();
            require((mask.proto | mask.tos | mask.ttl | mask.flags) == 0);
        }
        apply_spec(spec, rule);
    }
    // The kernel does not pass the source address or the EtherType on to the card.
    rule.mask.copy(match::source_mac, Mac{}.data());
    rule.mask.set(match::ether_type, 0);
    rule.value = rule.value & rule.mask;
    // The card tries a rule on a UDP destination port first, whatever its priority (DPDK's commit
    // bf959ec58b).
    rule.level = rule.mask.get(match::udp_destination) != 0 ? 0 : request.priority + 1;
    return rule;
}

// The PF lets a VF steer only multicast and its own addresses, and puts its multicast rules last
// (mlx4_core's resource_tracker.c).
void vet_for_vf(const FlowRequest& request, const Interface& interface, Rule& rule) {
    require(!request.specs.empty());
    if (request.specs.front().type != IBV_FLOW_SPEC_ETH) {
        rule.value.copy(match::destination_mac, interface.mac.data());
        rule.mask.copy(match::destination_mac, broadcast_mac.data());
    } else if (const auto named = request.specs.front().value<Mac>(); is_multicast(named)) {
        rule.level = max_priority + 2;
    } else {
        require(interface.has_address(named));
    }
}

class Mlx4Driver : public Driver {
public:
    using Driver::Driver;

    std::vector<uint8_t> open(Bytes /*request*/) override {
        mlx4_ib_alloc_ucontext_resp response{};
        std::vector<uint32_t*> words;
        if (hardware_.card.has_options) {
            words = blueflame_words(hardware_.page(blueflame_page));
            response.bf_reg_size = Hardware::blueflame_size;
            response.bf_regs_per_page = Hardware::page_size() / Hardware::blueflame_size;
        }
        words.push_back(
            reinterpret_cast<uint32_t*>(hardware_.page(doorbell_page) + MLX4_SEND_DOORBELL));
        doorbells_.emplace_back(std::move(words));

        response.cqe_size = run().config.mlx4_cqe_size;
        response.dev_caps = response.cqe_size == 64 ? MLX4_USER_DEV_CAP_LARGE_CQE : 0;
        response.qp_tab_size = 1U << 18;
        return {bytes_of(response).begin(), bytes_of(response).end()};
    }

    void describe(Command& command, ib_uverbs_ex_query_device_resp& device) const override {
        device.base.max_qp_wr = max_requests;
        device.base.max_sge = max_segments;
        device.timestamp_mask = (1ULL << 48) - 1;
        device.rss_caps.max_rwq_indirection_table_size = max_table_size;
        // This is always offered, as mlx4_ib creates no WQ at all on a card that lacks it.
        device.raw_packet_caps = IBV_RAW_PACKET_CAP_SCATTER_FCS;

        mlx4_uverbs_ex_query_device_resp response{};
        response.response_length = sizeof response;
        response.comp_mask =
            hardware_.card.shows_clock() ? MLX4_IB_QUERY_DEV_RESP_MASK_CORE_CLOCK_OFFSET : 0;
        response.rss_caps.rx_hash_fields_mask = hash_fields();
        response.rss_caps.rx_hash_function = MLX4_IB_RX_HASH_FUNC_TOEPLITZ;
        if (hardware_.card.has_options) {
            response.tso_caps = {hardware_.card.max_tso(), 1U << IBV_QPT_RAW_PACKET};
        }
        command.set_driver_response(response);
    }

    size_t page_count() const override {
        return (hardware_.card.has_options ? blueflame_page : doorbell_page) + 1;
    }

    std::unique_ptr<CompletionQueue> create_cq(Command& command, uint32_t entries) override {
        const auto request = command.driver_request<mlx4_ib_create_cq>();
        check_alignment(request.buf_addr);
        const uint32_t number = take_numbers(1);
        command.set_driver_response(mlx4_ib_create_cq_resp{number, 0});
        return make_mlx4_cq(
            number, pin({request.buf_addr, entries, run().config.mlx4_cqe_size, request.db_addr}),
            hardware_.clock);
    }

    void create_qp(Command& command, uint32_t flags, Qp& qp) override {
        const auto request = command.driver_request<mlx4_ib_create_qp>();
        require(
            (flags & ~uint32_t{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}) == 0 && request.inl_recv_sz == 0,
            EOPNOTSUPP);
        require(request.log_sq_bb_count < std::bit_width(max_slots) &&
                request.log_sq_stride >= min_send_stride_log &&
                request.log_sq_stride <= max_send_stride_log);
        check_alignment(request.buf_addr);
        const Rings rings =
            lay_out(request.buf_addr, request.db_addr, 1U << request.log_sq_bb_count,
                    1U << request.log_sq_stride, qp.capacity.max_recv_wr, qp.capacity.max_recv_sge);
        qp.capacity.max_recv_wr = rings.receives.count();
        qp.capacity.max_recv_sge = rings.receives.stride() / DataSegment::size;
        qp.number = take_numbers(1);
        qp.receives = std::make_unique<ReceiveQueue>(
            QueueSetup{qp.number, 0, pin(rings.receives), *qp.pd, *qp.receive_cq->queue});
        qp.receiver.sees_tunnels = hardware_.card.parses_vxlan();
        attach_sends(qp,
                     make_mlx4_sq({qp.number, 0, pin(rings.sends), *qp.pd, *qp.send_cq->queue},
                                  hardware_.card, hardware_.chance.enabled()),
                     doorbells_.front());
    }

    void create_rss_qp(Command& command, Qp& qp) override {
        const auto request = command.driver_request<mlx4_ib_create_qp_rss>();
        const uint64_t fields = request.rx_hash_fields_mask;
        require(request.rx_hash_function == MLX4_IB_RX_HASH_FUNC_TOEPLITZ &&
                    (fields & ~hash_fields()) == 0,
                EOPNOTSUPP);
        for (const uint64_t pair : {ipv4_fields, ipv6_fields, tcp_fields, udp_fields}) {
            require((fields & pair) == 0 || (fields & pair) == pair, EOPNOTSUPP);
        }
        require((fields & (tcp_fields | udp_fields)) == 0 ||
                    (fields & (ipv4_fields | ipv6_fields)) != 0,
                EOPNOTSUPP);
        note_shape("mlx4 create_qp rx_hash_fields={:#x}", fields);
        qp.number = take_numbers(1);
        qp.receiver.rss = {load<RssKey>(request.rx_hash_key), fields, true};
        qp.receiver.sees_tunnels = hardware_.card.parses_vxlan();
    }

    // A WQ has no port of its own, so it runs only while an RSS QP over it has one.
    void modify_rss_qp(Qp& qp, ibv_qp_state next, unsigned port) override {
        require((qp.state == IBV_QPS_RESET && next == IBV_QPS_INIT) ||
                    (qp.state == IBV_QPS_INIT && next == IBV_QPS_RTR),
                EOPNOTSUPP);
        if (next == IBV_QPS_RTR) {
            qp.receiver.ready = true;
            return;
        }
        for (const auto& wq : qp.table->wqs) {
            require(wq->rss_users == 0 || wq->port == port);
        }
        for (const auto& wq : qp.table->wqs) {
            wq->port = port;
            if (wq->rss_users++ == 0 && wq->state == IBV_WQS_RDY) {
                wq->queue->set_state(QueueState::ready);
            }
        }
    }

    void destroy_rss_qp(Qp& qp) override {
        for (const auto& wq : qp.table->wqs) {
            if (qp.state != IBV_QPS_RESET && --wq->rss_users == 0 && wq->state == IBV_WQS_RDY) {
                wq->queue->set_state(QueueState::reset);
            }
        }
    }

    void create_wq(Command& command, const ib_uverbs_ex_create_wq& request, Wq& wq) override {
        const auto own = command.driver_request<mlx4_ib_create_wq>();
        require((request.create_flags & ~uint32_t{IBV_WQ_FLAGS_SCATTER_FCS}) == 0 &&
                    own.log_range_size < std::bit_width(max_table_size),
                EOPNOTSUPP);
        check_alignment(own.buf_addr);
        const Ring ring = pin(lay_out(own.buf_addr, own.db_addr, 1, 1U << min_send_stride_log,
                                      request.max_wr, request.max_sge)
                                  .receives);
        wq.range = open_range(1U << own.log_range_size);
        wq.queue = std::make_unique<ReceiveQueue>(
            QueueSetup{wq.range->base + wq.range->used++, 0, ring, *wq.pd, *wq.cq->queue});
    }

    void modify_wq(Wq& wq, const ib_uverbs_ex_modify_wq& request) override {
        const auto next = static_cast<ibv_wq_state>(request.wq_state);
        require((request.attr_mask & IBV_WQ_ATTR_FLAGS) == 0, EOPNOTSUPP);
        require(!(request.curr_wq_state == IBV_WQS_ERR && next == IBV_WQS_RDY) &&
                !(request.curr_wq_state == IBV_WQS_RESET && next == IBV_WQS_ERR));
        if (wq.rss_users != 0 && next != wq.state) {
            wq.queue->set_state(queue_state(next));
        }
    }

    void check_table(const Table& table) const override {
        uint32_t expected = table.wqs.front()->queue->number();
        require(table.wqs.size() <= max_table_size && expected % table.wqs.size() == 0);
        for (const auto& wq : table.wqs) {
            require(wq->queue->number() == expected++);
        }
    }

    std::vector<Rule> translate(const FlowRequest& request, Qp& qp,
                                const Interface& interface) const override {
        require(request.priority <= max_priority);
        Rule rule = read_specs(request, qp.receiver);
        if (hardware_.card.is_vf) {
            vet_for_vf(request, interface, rule);
        }
        if (request.type == IBV_FLOW_ATTR_MC_DEFAULT) {
            return {leftover_rule(Rule::leftovers, true, qp.receiver)};
        }
        if (request.type == IBV_FLOW_ATTR_ALL_DEFAULT) {
            return {leftover_rule(Rule::leftovers + 1, true, qp.receiver),
                    leftover_rule(Rule::leftovers + 1, false, qp.receiver)};
        }
        // The firmware takes no partial masks for these fields, according to net/mlx4.
        for (const BitField field : {match::destination_mac, match::tcp_source, match::udp_source,
                                     match::tcp_destination, match::udp_destination}) {
            require(
                all_or_nothing(Bytes(rule.mask.bytes).subspan(field.offset / 8, field.width / 8)));
        }
        return {rule};
    }

private:
    uint64_t hash_fields() const {
        return ipv4_fields | ipv6_fields | tcp_fields | udp_fields |
               (hardware_.card.parses_vxlan() ? uint64_t{MLX4_IB_RX_HASH_INNER} : 0);
    }

    std::shared_ptr<NumberRange> open_range(uint32_t size) {
        std::shared_ptr<NumberRange> range = newest_range_.lock();
        if (range && !range->closed && range->used < range->size) {
            require(size == 1);
            return range;
        }
        range = std::make_shared<NumberRange>(NumberRange{take_numbers(size), size});
        newest_range_ = range;
        return range;
    }

    std::weak_ptr<NumberRange> newest_range_;
};

}  // namespace

size_t mlx4_page_at(size_t offset) {
    if (offset == 3 && run().card().shows_clock()) {
        return Hardware::clock_page;
    }
    require(offset <= 1);
    return doorbell_page + offset;
}

std::unique_ptr<Driver> make_mlx4_driver(const Hardware& hardware) {
    return std::make_unique<Mlx4Driver>(hardware);
}

}  // namespace mlxq::sim
