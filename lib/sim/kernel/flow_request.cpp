#include "kernel/flow_request.h"

#include <netinet/in.h>

namespace mlxq::sim {
namespace {

constexpr unsigned max_specs = 10;
constexpr size_t spec_header_size = 8;
constexpr uint32_t tag_limit = 1U << 24;
constexpr uint32_t vni_limit = 1U << 24;
constexpr uint32_t flow_label_limit = 1U << 20;

// The same layer of a rule's mask and of its value.
struct Match {
    LayerFields& mask;
    LayerFields& value;

    void set_protocol(uint8_t wanted_mask, uint8_t wanted) {
        if (wanted_mask == 0) {
            return;
        }
        require(mask.protocol == 0 || (mask.protocol == wanted_mask && value.protocol == wanted));
        mask.protocol = wanted_mask;
        value.protocol = wanted;
    }

    void set_ip_version(uint8_t version) {
        mask.ip_version = 0xf;
        value.ip_version = version;
    }

    // Runs `copy` on the spec's mask and on its value.
    template <typename Filter, typename Copy>
    void set(const FlowSpec& spec, Copy copy) {
        copy(spec.mask<Filter>(), mask);
        copy(spec.value<Filter>(), value);
    }
};

void match_ethernet(const FlowSpec& spec, Match match) {
    using Filter = ib_uverbs_flow_eth_filter;
    const bool tagged = spec.mask<Filter>().vlan_tag != 0;
    match.set<Filter>(spec, [&](const Filter& filter, LayerFields& fields) {
        fields.destination = load<Mac>(filter.dst_mac);
        fields.source = load<Mac>(filter.src_mac);
        fields.ether_type = filter.ether_type;
        if (tagged) {
            fields.has_customer_tag = 1;
            fields.tci = filter.vlan_tag;
        }
    });
}

void match_ipv4(const FlowSpec& spec, Match match) {
    using Filter = ib_uverbs_flow_ipv4_filter;
    const auto mask = spec.mask<Filter>();
    require(mask.ttl == 0 && mask.flags == 0, EOPNOTSUPP);
    match.set_ip_version(4);
    match.set_protocol(mask.proto, spec.value<Filter>().proto);
    match.set<Filter>(spec, [](const Filter& filter, LayerFields& fields) {
        store(fields.source_ip.data(), filter.src_ip);
        store(fields.destination_ip.data(), filter.dst_ip);
        fields.traffic_class = filter.tos;
    });
}

void match_ipv6(const FlowSpec& spec, Match match) {
    using Filter = ib_uverbs_flow_ipv6_filter;
    const auto mask = spec.mask<Filter>();
    require(mask.hop_limit == 0, EOPNOTSUPP);
    match.set_ip_version(6);
    match.set_protocol(mask.next_hdr, spec.value<Filter>().next_hdr);
    match.set<Filter>(spec, [](const Filter& filter, LayerFields& fields) {
        require(be32toh(filter.flow_label) < flow_label_limit);
        store(fields.source_ip.data(), filter.src_ip);
        store(fields.destination_ip.data(), filter.dst_ip);
        fields.traffic_class = filter.traffic_class;
        fields.flow_label = filter.flow_label;
    });
}

void match_ports(const FlowSpec& spec, Match match) {
    using Filter = ib_uverbs_flow_tcp_udp_filter;
    match.set_protocol(0xff, spec.type == IBV_FLOW_SPEC_TCP ? IPPROTO_TCP : IPPROTO_UDP);
    match.set<Filter>(spec, [](const Filter& filter, LayerFields& fields) {
        fields.source_port = filter.src_port;
        fields.destination_port = filter.dst_port;
    });
}

void match_vni(const FlowSpec& spec, Rule& rule) {
    rule.mask.vni = be32toh(spec.mask<ib_uverbs_flow_tunnel_filter>().tunnel_id);
    rule.value.vni = be32toh(spec.value<ib_uverbs_flow_tunnel_filter>().tunnel_id);
    require(!spec.inner && rule.mask.vni < vni_limit && rule.value.vni < vni_limit);
}

}  // namespace

FlowRequest read_flow_request(Command& command) {
    const auto request = command.request<ib_uverbs_create_flow>();
    const ib_uverbs_flow_attr& attributes = request.flow_attr;
    Bytes rest = command.after<ib_uverbs_create_flow>();
    require(request.comp_mask == 0 && attributes.num_of_specs <= max_specs &&
            attributes.size <= rest.size());
    rest = rest.first(attributes.size);

    FlowRequest flow{request.qp_handle,   attributes.type, attributes.flags,
                     attributes.priority, attributes.port, {}};
    for (unsigned index = 0; index < attributes.num_of_specs; ++index) {
        const auto header = load_prefix<ib_uverbs_flow_spec_hdr>(rest);
        require(header.size >= spec_header_size && header.size <= rest.size());
        flow.specs.push_back({header.type & ~uint32_t{IBV_FLOW_SPEC_INNER},
                              (header.type & IBV_FLOW_SPEC_INNER) != 0,
                              rest.first(header.size).subspan(spec_header_size)});
        rest = rest.subspan(header.size);
    }
    require(rest.empty());
    return flow;
}

std::string spec_names(const FlowRequest& request) {
    constexpr std::array<std::pair<uint32_t, const char*>, 8> known{{
        {IBV_FLOW_SPEC_ETH, "eth"},
        {IBV_FLOW_SPEC_IPV4, "ipv4"},
        {IBV_FLOW_SPEC_IPV6, "ipv6"},
        {IBV_FLOW_SPEC_TCP, "tcp"},
        {IBV_FLOW_SPEC_UDP, "udp"},
        {IBV_FLOW_SPEC_VXLAN_TUNNEL, "vxlan"},
        {IBV_FLOW_SPEC_ACTION_TAG, "tag"},
        {IBV_FLOW_SPEC_ACTION_DROP, "drop"},
    }};
    std::string names;
    for (const FlowSpec& spec : request.specs) {
        const auto* found =
            std::ranges::find_if(known, [&](const auto& pair) { return pair.first == spec.type; });
        names.append(names.empty() ? "" : ",")
            .append(spec.inner ? "inner-" : "")
            .append(found != known.end() ? found->second : "other");
    }
    return names;
}

void apply_spec(const FlowSpec& spec, Rule& rule) {
    const Match match = spec.inner ? Match{rule.mask.inner, rule.value.inner}
                                   : Match{rule.mask.outer, rule.value.outer};
    switch (spec.type) {
    case IBV_FLOW_SPEC_ETH:
        return match_ethernet(spec, match);
    case IBV_FLOW_SPEC_IPV4:
        return match_ipv4(spec, match);
    case IBV_FLOW_SPEC_IPV6:
        return match_ipv6(spec, match);
    case IBV_FLOW_SPEC_TCP:
    case IBV_FLOW_SPEC_UDP:
        return match_ports(spec, match);
    case IBV_FLOW_SPEC_VXLAN_TUNNEL:
        return match_vni(spec, rule);
    case IBV_FLOW_SPEC_ACTION_TAG:
        rule.tag = load_prefix<uint32_t>(spec.body);
        return require(rule.tag < tag_limit);
    case IBV_FLOW_SPEC_ACTION_DROP:
        rule.receiver = nullptr;
        return;
    default:
        throw Refusal{EOPNOTSUPP};
    }
}

Rule leftover_rule(unsigned level, bool multicast, Receiver& receiver) {
    Rule rule;
    rule.level = level;
    rule.receiver = &receiver;
    rule.mask.outer.destination[0] = 1;
    rule.value.outer.destination[0] = multicast ? 1 : 0;
    return rule;
}

}  // namespace mlxq::sim
