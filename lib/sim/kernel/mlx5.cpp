// The mlx5_ib driver, modelled on drivers/infiniband/hw/mlx5 of Linux 6.1.
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <bit>
#include <utility>

#include "kernel/mlx5_pages.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

constexpr uint32_t max_slots = 32768;
constexpr uint32_t max_send_size = 1024;
constexpr uint32_t max_receive_size = 512;
constexpr uint32_t max_table_size = 2048;
constexpr uint32_t raw_packet = 1U << IBV_QPT_RAW_PACKET;

constexpr uint64_t ipv4_fields = MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_DST_IPV4;
constexpr uint64_t ipv6_fields = MLX5_RX_HASH_SRC_IPV6 | MLX5_RX_HASH_DST_IPV6;
constexpr uint64_t tcp_fields = MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_DST_PORT_TCP;
constexpr uint64_t udp_fields = MLX5_RX_HASH_SRC_PORT_UDP | MLX5_RX_HASH_DST_PORT_UDP;
constexpr uint64_t hash_fields =
    ipv4_fields | ipv6_fields | tcp_fields | udp_fields | MLX5_RX_HASH_INNER;

constexpr uint32_t known_qp_flags =
    MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE | MLX5_QP_FLAG_TUNNEL_OFFLOADS;
constexpr uint32_t loopback_qp_flags =
    MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC;

// Clears the flag, and returns whether it was set.
template <typename Flags>
bool take_flag(Flags& flags, unsigned flag) {
    return (std::exchange(flags, flags & ~flag) & flag) != 0;
}

Ring make_ring(uint64_t buffer, uint32_t count, uint32_t stride, uint64_t doorbell_record) {
    require(std::has_single_bit(count) && buffer % cache_line == 0);
    return {buffer, count, stride, doorbell_record};
}

Ring receive_ring(uint64_t buffer, uint32_t count, uint32_t stride_log, uint64_t doorbell_record) {
    require(count <= max_slots && std::cmp_less(stride_log, std::bit_width(max_receive_size)) &&
            1U << stride_log >= DataSegment::size);
    return make_ring(buffer, count, 1U << stride_log, doorbell_record);
}

// Rules that match only multicast have a flow table of their own, after all the others.
bool is_multicast_only(const FlowRequest& request) {
    if (request.specs.empty() || request.specs.front().inner) {
        return false;
    }
    const FlowSpec& first = request.specs.front();
    if (first.type == IBV_FLOW_SPEC_IPV4) {
        return IN_MULTICAST(be32toh(first.value<ib_uverbs_flow_ipv4_filter>().dst_ip));
    }
    return first.type == IBV_FLOW_SPEC_ETH && is_multicast(first.mask<Mac>()) &&
           is_multicast(first.value<Mac>());
}

bool ether_type_fits_ip(const Rule& rule, unsigned layer) {
    const BitField type = match::ether_type.in(layer);
    const BitField version = match::ip_version.in(layer);
    const uint64_t named = rule.value.get(type);
    return rule.mask.get(type) == 0 || rule.mask.get(version) == 0 ||
           (rule.mask.get(type) == 0xffff &&
            (named == (rule.value.get(version) == 4 ? ETH_P_IP : ETH_P_IPV6) ||
             named == ETH_P_MPLS_UC || named == ETH_P_MPLS_MC));
}

void describe_options(const CardType& card, ib_uverbs_ex_query_device_resp& device,
                      mlx5_ib_query_device_resp& response) {
    device.device_cap_flags_ex |= IBV_DEVICE_RAW_SCATTER_FCS | IBV_DEVICE_PCI_WRITE_END_PADDING;
    device.raw_packet_caps = IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_SCATTER_FCS |
                             IBV_RAW_PACKET_CAP_IP_CSUM;
    response.tso_caps = {card.max_tso(), raw_packet};
    response.cqe_comp_caps = {std::max(64U, run().config.compress),
                              MLX5_IB_CQE_RES_FORMAT_HASH | MLX5_IB_CQE_RES_FORMAT_CSUM};
    response.flags =
        MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_COMP | MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD;
    response.tunnel_offloads_caps =
        MLX5_IB_TUNNELED_OFFLOADS_VXLAN | MLX5_IB_TUNNELED_OFFLOADS_GRE |
        MLX5_IB_TUNNELED_OFFLOADS_GENEVE | MLX5_IB_TUNNELED_OFFLOADS_MPLS_GRE |
        MLX5_IB_TUNNELED_OFFLOADS_MPLS_UDP;
    response.sw_parsing_caps = {
        MLX5_IB_SW_PARSING | MLX5_IB_SW_PARSING_CSUM | MLX5_IB_SW_PARSING_LSO, raw_packet};
    if (card.has_strides()) {
        response.striding_rq_caps = {Strides::least_log_size,
                                     Strides::most_log_size,
                                     Strides::least_log_count(card),
                                     Strides::most_log_count,
                                     raw_packet,
                                     0};
    }
    if (card.has_stride_extensions()) {
        response.cqe_comp_caps.supported_format |= MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX;
    }
    if (card.has_empw()) {
        response.mlx5_ib_support_multi_pkt_send_wqes = MLX5_IB_ALLOW_MPW | MLX5_IB_SUPPORT_EMPW;
    }
}

class Mlx5Driver : public Driver {
public:
    using Driver::Driver;

    std::vector<uint8_t> open(Bytes written) override {
        const auto request = load_prefix<mlx5_ib_alloc_ucontext_req_v2>(written);
        require((request.flags & MLX5_IB_ALLOC_UCTX_DEVX) == 0, EOPNOTSUPP);
        mlx5_ib_alloc_ucontext_resp& response = description_;
        if (hardware_.has_methods && (request.lib_caps & MLX5_LIB_CAP_DYN_UAR) != 0) {
            pages_.give_on_request();
        } else {
            response.tot_bfregs =
                pages_.give_all(request.total_num_bfregs, request.num_low_latency_bfregs);
        }
        response.response_length = sizeof response;
        response.comp_mask =
            hardware_.card.shows_clock() ? MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET : 0;
        response.qp_tab_size = 1U << 18;
        response.bf_reg_size = Hardware::blueflame_size;
        response.cache_line_size = cache_line;
        response.max_sq_desc_sz = max_send_size;
        response.max_rq_desc_sz = max_receive_size;
        response.max_send_wqebb = response.max_recv_wr = max_slots;
        response.num_ports = 1;
        response.cqe_version = std::min<uint8_t>(request.max_cqe_version, 1);
        response.cmds_supp_uhw =
            MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
        response.eth_min_inline =
            MLX5_USER_INLINE_MODE_NONE + static_cast<uint8_t>(hardware_.card.min_inline());
        return {bytes_of(response).begin(), bytes_of(response).end()};
    }

    void describe_context(const Method& method) const override {
        method.respond(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX, description_);
    }

    bool invoke(const Method& method) override {
        if (method.is(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC)) {
            pages_.allocate(method);
        } else if (method.is(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY)) {
            pages_.destroy(method);
        } else {
            return false;
        }
        return true;
    }

    void describe(Command& command, ib_uverbs_ex_query_device_resp& device) const override {
        device.base.max_qp_wr = max_slots;
        device.base.max_sge = 30;
        device.timestamp_mask = (1ULL << 63) - 1;
        device.rss_caps.max_rwq_indirection_table_size = max_table_size;

        mlx5_ib_query_device_resp response{};
        response.response_length = sizeof response;
        response.rss_caps.rx_hash_fields_mask = hash_fields;
        response.rss_caps.rx_hash_function = MLX5_RX_HASH_FUNC_TOEPLITZ;
        if (hardware_.card.has_options) {
            describe_options(hardware_.card, device, response);
        }
        command.set_driver_response(response);
    }

    size_t page_count() const override {
        return pages_.on_request() ? Hardware::page_count
                                   : Hardware::first_doorbell_page + pages_.used();
    }

    size_t arming_page_count() const override { return pages_.on_request() ? pages_.used() : 1; }

    std::unique_ptr<CompletionQueue> create_cq(Command& command, uint32_t entries) override {
        auto request = command.driver_request<mlx5_ib_create_cq>();
        if (take_flag(request.flags, MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX)) {
            pages_.named(request.uar_page_index);
        } else {
            require(!pages_.on_request());
        }
        require(request.cqe_size == 64 || request.cqe_size == 128);
        require((request.flags & ~MLX5_IB_CREATE_CQ_FLAGS_CQE_128B_PAD) == 0);
        require(request.flags == 0 || request.cqe_size == 128, EOPNOTSUPP);
        require_options(request.flags != 0 || request.cqe_comp_en == 1);
        note_shape("mlx5 create_cq cqe_size={} driver_flags={:#x}", request.cqe_size,
                   request.flags);
        note_shape("mlx5 create_cq cqe_comp_res_format={}", request.cqe_comp_res_format);
        Compression compression;
        if (request.cqe_comp_en == 1) {
            require(std::has_single_bit(request.cqe_comp_res_format));
            const bool hashes = request.cqe_comp_res_format == MLX5_IB_CQE_RES_FORMAT_HASH;
            require(hashes || request.cqe_comp_res_format == MLX5_IB_CQE_RES_FORMAT_CSUM ||
                        (request.cqe_comp_res_format == MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX &&
                         hardware_.card.has_stride_extensions()),
                    EOPNOTSUPP);
            compression = {run().config.compress,
                           hashes ? MiniCqeFormat::hash : MiniCqeFormat::checksum};
        }
        const uint32_t number = take_numbers(1);
        command.set_driver_response(mlx5_ib_create_cq_resp{number, 0});
        return make_mlx5_cq(
            number, pin(make_ring(request.buf_addr, entries, request.cqe_size, request.db_addr)),
            hardware_.clock, compression, hardware_.chance);
    }

    void create_qp(Command& command, uint32_t flags, Qp& qp) override {
        auto request = command.driver_request<mlx5_ib_create_qp>();
        const bool names_page = take_flag(request.flags, MLX5_QP_FLAG_UAR_PAGE_INDEX);
        constexpr uint32_t known = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | IBV_QP_CREATE_SCATTER_FCS |
                                   IBV_QP_CREATE_CVLAN_STRIPPING |
                                   IBV_QP_CREATE_PCI_WRITE_END_PADDING;
        check_qp_flags(request.flags);
        require((flags & ~known) == 0, EOPNOTSUPP);
        require_options((flags & ~uint32_t{IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}) != 0);
        require(request.sq_wqe_count <= max_slots &&
                (request.sq_wqe_count | request.rq_wqe_count) != 0);
        qp.port = 1;
        note_shape("mlx5 create_qp driver_flags={:#x}", request.flags);
        qp.number = take_numbers(1);
        if (request.rq_wqe_count != 0) {
            const Ring ring = receive_ring(request.buf_addr, request.rq_wqe_count,
                                           request.rq_wqe_shift, request.db_addr);
            qp.receives = std::make_unique<ReceiveQueue>(
                QueueSetup{qp.number, request.uidx, pin(ring), *qp.pd, *qp.receive_cq->queue});
            qp.receives->options = {(flags & IBV_QP_CREATE_CVLAN_STRIPPING) != 0,
                                    (flags & IBV_QP_CREATE_SCATTER_FCS) != 0,
                                    (flags & IBV_QP_CREATE_PCI_WRITE_END_PADDING) != 0};
            qp.receiver.sees_tunnels = (request.flags & MLX5_QP_FLAG_TUNNEL_OFFLOADS) != 0;
        }
        constexpr uint32_t no_register = 1U << 31;
        const Mlx5Pages::Choice choice =
            names_page ? Mlx5Pages::Choice{pages_.named(request.bfreg_index), no_register}
                       : pages_.choose();
        if (request.sq_wqe_count != 0) {
            // The send queue's counter is the second word of the QP's doorbell record.
            const Ring ring = make_ring(request.sq_buf_addr, request.sq_wqe_count,
                                        SendWqe::wqebb_size, request.db_addr + sizeof(uint32_t));
            attach_sends(
                qp,
                make_mlx5_sq({qp.number, request.uidx, pin(ring), *qp.pd, *qp.send_cq->queue},
                             hardware_.card, hardware_.chance.enabled()),
                choice.doorbell);
        }
        mlx5_ib_create_qp_resp response{};
        response.bfreg_index = choice.register_number;
        command.set_driver_response(response);
    }

    void create_rss_qp(Command& command, Qp& qp) override {
        const auto request = command.driver_request<mlx5_ib_create_qp_rss>();
        const uint64_t fields = request.rx_hash_fields_mask;
        const auto has = [&](uint64_t some) { return (fields & some) != 0; };
        const bool tunnels = (request.flags & MLX5_QP_FLAG_TUNNEL_OFFLOADS) != 0;
        require(request.rx_hash_function == MLX5_RX_HASH_FUNC_TOEPLITZ &&
                    !has(~(hash_fields | MLX5_RX_HASH_IPSEC_SPI)) &&
                    (tunnels || !has(MLX5_RX_HASH_INNER)),
                EOPNOTSUPP);
        require(request.rx_key_len == sizeof(RssKey) && (fields != 0 || qp.table->wqs.size() == 1));
        require(!(has(ipv4_fields) && has(ipv6_fields)) && !(has(tcp_fields) && has(udp_fields)));
        require(!has(MLX5_RX_HASH_IPSEC_SPI) || !has(tcp_fields | udp_fields));
        check_qp_flags(request.flags);
        note_shape("mlx5 create_qp rx_hash_fields={:#x}", fields);
        note_shape("mlx5 create_qp rss_flags={:#x}", request.flags);
        qp.receiver.rss = {load<RssKey>(request.rx_hash_key), fields, false};
        qp.receiver.sees_tunnels = tunnels;
        qp.receiver.ready = true;
    }

    void modify_rss_qp(Qp& /*qp*/, ibv_qp_state /*next*/, unsigned /*port*/) override {
        throw Refusal{ENOSYS};
    }

    void create_wq(Command& command, const ib_uverbs_ex_create_wq& request, Wq& wq) override {
        auto own = command.driver_request<mlx5_ib_create_wq>();
        const bool is_striding = take_flag(own.comp_mask, MLX5_IB_CREATE_WQ_STRIDING_RQ);
        require((request.create_flags & IBV_WQ_FLAGS_DELAY_DROP) == 0 && own.comp_mask == 0 &&
                    own.flags == 0,
                EOPNOTSUPP);
        require_options(request.create_flags != 0);
        const Ring ring =
            pin(receive_ring(own.buf_addr, own.rq_wqe_count, own.rq_wqe_shift, own.db_addr));
        wq.queue = std::make_unique<ReceiveQueue>(
            QueueSetup{take_numbers(1), own.user_index, ring, *wq.pd, *wq.cq->queue});
        if (is_striding) {
            require(hardware_.card.has_strides() && own.two_byte_shift_en == 0, EOPNOTSUPP);
            wq.queue->strides = {own.single_stride_log_num_of_bytes,
                                 own.single_wqe_log_num_of_strides};
            require(wq.queue->strides->suit(hardware_.card, ring.stride()));
            note_shape("mlx5 create_wq striding");
        }
    }

    // The firmware allows these transitions: reset to ready, ready to any state, and error to any
    // but ready.
    void modify_wq(Wq& wq, const ib_uverbs_ex_modify_wq& request) override {
        const auto next = static_cast<ibv_wq_state>(request.wq_state);
        const bool sets_flags = (request.attr_mask & IBV_WQ_ATTR_FLAGS) != 0;
        require(!sets_flags || (request.flags_mask & IBV_WQ_FLAGS_PCI_WRITE_END_PADDING) == 0,
                EOPNOTSUPP);
        require_options(sets_flags && request.flags_mask != 0);
        require(request.curr_wq_state == wq.state ||
                queue_state(static_cast<ibv_wq_state>(request.curr_wq_state)) == wq.queue->state());
        require(wq.state == IBV_WQS_RDY || (wq.state == IBV_WQS_RESET) == (next == IBV_WQS_RDY));
        require(next != IBV_WQS_RDY || wq.queue->state() != QueueState::error);
        if (sets_flags && (request.flags_mask & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0) {
            wq.queue->options.strips_vlan = (request.flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0;
        }
        wq.queue->set_state(queue_state(next));
    }

    void check_table(const Table& table) const override {
        require(table.wqs.size() <= max_table_size);
    }

    std::vector<Rule> translate(const FlowRequest& request, Qp& qp,
                                const Interface& /*interface*/) const override {
        require(request.priority <= mlx5_last_priority, ENOMEM);
        if (request.type != IBV_FLOW_ATTR_NORMAL) {
            std::vector rules{leftover_rule(Rule::leftovers, true, qp.receiver)};
            if (request.type == IBV_FLOW_ATTR_ALL_DEFAULT) {
                rules.push_back(leftover_rule(Rule::leftovers, false, qp.receiver));
            }
            return rules;
        }
        Rule rule;
        rule.level = is_multicast_only(request) ? mlx5_multicast_level : request.priority;
        rule.receiver = &qp.receiver;
        for (const FlowSpec& spec : request.specs) {
            apply_spec(spec, rule);
        }
        require(ether_type_fits_ip(rule, match::outer) && ether_type_fits_ip(rule, match::inner));
        require((rule.value & rule.mask) == rule.value);
        return {rule};
    }

private:
    void require_options(bool wanted) const {
        require(!wanted || hardware_.card.has_options, EOPNOTSUPP);
    }

    // The card never loops a frame back, so it does not pretend to.
    void check_qp_flags(uint32_t flags) const {
        require((flags & loopback_qp_flags) == 0, EOPNOTSUPP);
        require((flags & ~known_qp_flags) == 0 &&
                (hardware_.card.has_options || (flags & MLX5_QP_FLAG_TUNNEL_OFFLOADS) == 0));
    }

    Mlx5Pages pages_{hardware_, doorbells_};
    mlx5_ib_alloc_ucontext_resp description_{};
};

}  // namespace

std::unique_ptr<Driver> make_mlx5_driver(const Hardware& hardware) {
    return std::make_unique<Mlx5Driver>(hardware);
}

}  // namespace mlxq::sim
