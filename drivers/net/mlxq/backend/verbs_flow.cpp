// A rule as ibv_create_flow takes it: an ibv_flow_attr, and then a spec for each header and action.
#include "backend.h"

namespace mlxq {
namespace {

class Specs {
public:
    explicit Specs(bool has_extended_ipv4) : has_extended_ipv4_(has_extended_ipv4) {}

    // mlx5_ib puts a rule in its multicast table, which comes last, if the first spec is for a
    // multicast address. An empty spec before that keeps the rule at its priority.
    void add_match(const Match& match, bool keeps_priority) {
        if (keeps_priority && match.is_multicast_only()) {
            add<ibv_flow_spec_eth>(IBV_FLOW_SPEC_ETH);
        }
        add_headers(match.outer, 0);
        if (match.vni.is_used()) {
            using Filter = ibv_flow_tunnel_filter;
            set(add<ibv_flow_spec_tunnel>(IBV_FLOW_SPEC_VXLAN_TUNNEL), &Filter::tunnel_id,
                match.vni);
        }
        if (match.outer.transport == Transport::gre) {
            set(add<ibv_flow_spec_gre>(IBV_FLOW_SPEC_GRE), &ibv_flow_gre_filter::protocol,
                match.gre_protocol);
        }
        if (match.mpls.is_used()) {  // The spec before this one says where the label is.
            set(add<ibv_flow_spec_mpls>(IBV_FLOW_SPEC_MPLS), &ibv_flow_mpls_filter::label,
                match.mpls);
        }
        if (match.inner != Headers{}) {
            add_headers(match.inner, IBV_FLOW_SPEC_INNER);
        }
    }

    // There is one of these for each kind of Action.
    void operator()(const HashQp& qp) { qp_ = qp.get(); }
    void operator()(const RssConfig&) {}
    void operator()(const Drop&) { add<ibv_flow_spec_action_drop>(IBV_FLOW_SPEC_ACTION_DROP); }
    void operator()(const Mark& mark) {
        add<ibv_flow_spec_action_tag>(IBV_FLOW_SPEC_ACTION_TAG).tag_id = mark.flow_tag;
    }
    // Specs are aligned to four bytes, which is too little for this one's pointer.
    void operator()(const SharedCounter& count) {
        using Spec = ibv_flow_spec_counter_action;
        store(grow(sizeof(Spec)),
              Spec{IBV_FLOW_SPEC_ACTION_COUNT, sizeof(Spec), count->verbs_counters()});
    }

    ibv_flow* create(ibv_flow_attr attributes) {
        attributes.size = bytes_.size();
        attributes.num_of_specs = count_;
        store(bytes_.data(), attributes);
        return ibv_create_flow(qp_, reinterpret_cast<ibv_flow_attr*>(bytes_.data()));
    }

private:
    // The new spec is zeroed, and stays in place until the next is added.
    uint8_t* grow(size_t size) {
        bytes_.resize(bytes_.size() + size);
        ++count_;
        return &bytes_[bytes_.size() - size];
    }

    template <typename Spec>
    Spec& add(uint32_t type) {
        Spec& spec = *reinterpret_cast<Spec*>(grow(sizeof(Spec)));
        spec.type = static_cast<ibv_flow_spec_type>(type);
        spec.size = sizeof spec;
        return spec;
    }

    template <typename Field>
    static void set(auto& spec, auto member, const Masked<Field>& field) {
        static_assert(sizeof(spec.val.*member) == sizeof(Field));
        store(&(spec.val.*member), field.value);
        store(&(spec.mask.*member), field.mask);
    }

    void add_headers(const Headers& headers, uint32_t depth) {
        auto& ethernet = add<ibv_flow_spec_eth>(IBV_FLOW_SPEC_ETH | depth);
        set(ethernet, &ibv_flow_eth_filter::dst_mac, headers.destination);
        set(ethernet, &ibv_flow_eth_filter::src_mac, headers.source);
        set(ethernet, &ibv_flow_eth_filter::vlan_tag, headers.tci);
        set(ethernet, &ibv_flow_eth_filter::ether_type, headers.ether_type);
        if (headers.network == Network::ipv4 && !has_extended_ipv4_) {
            auto& ip = add<ibv_flow_spec_ipv4>(IBV_FLOW_SPEC_IPV4);
            set(ip, &ibv_flow_ipv4_filter::src_ip, headers.source_ipv4);
            set(ip, &ibv_flow_ipv4_filter::dst_ip, headers.destination_ipv4);
        } else if (headers.network == Network::ipv4) {
            auto& ip = add<ibv_flow_spec_ipv4_ext>(IBV_FLOW_SPEC_IPV4_EXT | depth);
            set(ip, &ibv_flow_ipv4_ext_filter::src_ip, headers.source_ipv4);
            set(ip, &ibv_flow_ipv4_ext_filter::dst_ip, headers.destination_ipv4);
            set(ip, &ibv_flow_ipv4_ext_filter::proto, headers.ip_protocol());
            set(ip, &ibv_flow_ipv4_ext_filter::tos, headers.traffic_class);
        } else if (headers.network == Network::ipv6) {
            auto& ip = add<ibv_flow_spec_ipv6>(IBV_FLOW_SPEC_IPV6 | depth);
            set(ip, &ibv_flow_ipv6_filter::src_ip, headers.source_ipv6);
            set(ip, &ibv_flow_ipv6_filter::dst_ip, headers.destination_ipv6);
            set(ip, &ibv_flow_ipv6_filter::next_hdr, headers.ip_protocol());
            set(ip, &ibv_flow_ipv6_filter::traffic_class, headers.traffic_class);
            set(ip, &ibv_flow_ipv6_filter::flow_label, headers.flow_label);
        }
        if (has_ports(headers.transport)) {
            auto& ports = add<ibv_flow_spec_tcp_udp>(
                (headers.transport == Transport::tcp ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP) |
                depth);
            set(ports, &ibv_flow_tcp_udp_filter::src_port, headers.source_port);
            set(ports, &ibv_flow_tcp_udp_filter::dst_port, headers.destination_port);
        }
    }

    bool has_extended_ipv4_;
    std::vector<uint8_t> bytes_ = std::vector<uint8_t>(sizeof(ibv_flow_attr));
    uint8_t count_ = 0;
    ibv_qp* qp_ = nullptr;
};

}  // namespace

ibv_flow* create_verbs_flow(const Rule& rule, uint8_t port, VerbsFlowOptions options) {
    const ibv_flow_attr_type type = options.type;
    Specs specs(options.has_extended_ipv4);
    if (type == IBV_FLOW_ATTR_NORMAL) {
        specs.add_match(rule.match, options.keeps_priority);
    }
    for (const Action& action : rule.actions) {
        std::visit(specs, action);
    }
    return specs.create(
        {.type = type, .priority = static_cast<uint16_t>(rule.priority), .port = port});
}

}  // namespace mlxq
