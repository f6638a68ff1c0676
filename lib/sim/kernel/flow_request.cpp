#include "kernel/flow_request.h"

#include <netinet/in.h>

namespace mlxq::sim {
namespace {

constexpr unsigned max_specs = 10;
constexpr size_t spec_header_size = 8;
constexpr uint32_t vni_limit = 1U << 24;
constexpr uint32_t flow_label_limit = 1U << 20;

// The outer or the inner headers of a rule.
struct Match {
    Rule& rule;
    unsigned part;

    void set_protocol(uint8_t mask, uint8_t value) const {
        const BitField field = match::protocol.in(part);
        if (mask == 0) {
            return;
        }
        require(rule.mask.get(field) == 0 ||
                (rule.mask.get(field) == mask && rule.value.get(field) == value));
        rule.mask.set(field, mask);
        rule.value.set(field, value);
    }

    void set_ip_version(uint8_t version) const {
        rule.mask.set(match::ip_version.in(part), 0xf);
        rule.value.set(match::ip_version.in(part), version);
    }

    // Runs `copy` on the spec's mask and on its value.
    template <typename Filter, typename Copy>
    void set(const FlowSpec& spec, Copy copy) const {
        copy(spec.mask<Filter>(), rule.mask);
        copy(spec.value<Filter>(), rule.value);
    }
};

void match_ethernet(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_eth_filter;
    const bool tagged = spec.mask<Filter>().vlan_tag != 0;
    layer.set<Filter>(spec, [&](const Filter& filter, Fields& fields) {
        fields.copy(match::destination_mac.in(layer.part), filter.dst_mac);
        fields.copy(match::source_mac.in(layer.part), filter.src_mac);
        fields.set(match::ether_type.in(layer.part), be16toh(filter.ether_type));
        if (tagged) {
            fields.set(match::has_customer_tag.in(layer.part), 1);
            fields.set(match::tci.in(layer.part), be16toh(filter.vlan_tag));
        }
    });
}

void match_ipv4(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_ipv4_filter;
    const auto mask = spec.mask<Filter>();
    require(mask.ttl == 0 && mask.flags == 0, EOPNOTSUPP);
    layer.set_ip_version(4);
    layer.set_protocol(mask.proto, spec.value<Filter>().proto);
    layer.set<Filter>(spec, [&](const Filter& filter, Fields& fields) {
        fields.copy(match::source_ipv4.in(layer.part), &filter.src_ip);
        fields.copy(match::destination_ipv4.in(layer.part), &filter.dst_ip);
        fields.set(match::traffic_class.in(layer.part), filter.tos);
    });
}

void match_ipv6(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_ipv6_filter;
    const auto mask = spec.mask<Filter>();
    require(mask.hop_limit == 0, EOPNOTSUPP);
    layer.set_ip_version(6);
    layer.set_protocol(mask.next_hdr, spec.value<Filter>().next_hdr);
    layer.set<Filter>(spec, [&](const Filter& filter, Fields& fields) {
        require(be32toh(filter.flow_label) < flow_label_limit);
        fields.copy(match::source_ipv6.in(layer.part), filter.src_ip);
        fields.copy(match::destination_ipv6.in(layer.part), filter.dst_ip);
        fields.set(match::traffic_class.in(layer.part), filter.traffic_class);
        fields.set(match::flow_label(layer.part), be32toh(filter.flow_label));
    });
}

void match_ports(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_tcp_udp_filter;
    const bool is_tcp = spec.type == IBV_FLOW_SPEC_TCP;
    const BitField source = is_tcp ? match::tcp_source : match::udp_source;
    const BitField destination = is_tcp ? match::tcp_destination : match::udp_destination;
    layer.set_protocol(0xff, is_tcp ? IPPROTO_TCP : IPPROTO_UDP);
    layer.set<Filter>(spec, [&](const Filter& filter, Fields& fields) {
        fields.set(source.in(layer.part), be16toh(filter.src_port));
        fields.set(destination.in(layer.part), be16toh(filter.dst_port));
    });
}

void match_vni(const FlowSpec& spec, Rule& rule) {
    const uint32_t mask = be32toh(spec.mask<ib_uverbs_flow_tunnel_filter>().tunnel_id);
    const uint32_t value = be32toh(spec.value<ib_uverbs_flow_tunnel_filter>().tunnel_id);
    require(!spec.inner && mask < vni_limit && value < vni_limit);
    rule.mask.set(match::vni, mask);
    rule.value.set(match::vni, value);
}

void match_gre(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_gre_filter;
    require(spec.mask<Filter>().c_ks_res0_ver == 0, EOPNOTSUPP);
    layer.set_protocol(0xff, IPPROTO_GRE);
    layer.set<Filter>(spec, [&](const Filter& filter, Fields& fields) {
        fields.copy(match::gre_protocol, &filter.protocol);
        fields.copy(match::gre_key, &filter.key);
    });
}

void match_mpls(const FlowSpec& spec, Match layer) {
    using Filter = ib_uverbs_flow_mpls_filter;
    const BitField label = spec.previous_type == IBV_FLOW_SPEC_UDP   ? match::mpls_in_udp
                           : spec.previous_type == IBV_FLOW_SPEC_GRE ? match::mpls_in_gre
                           : spec.inner                              ? match::inner_mpls
                                                                     : match::mpls;
    layer.set<Filter>(
        spec, [&](const Filter& filter, Fields& fields) { fields.copy(label, &filter.label); });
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
    uint32_t previous_type = 0;
    for (unsigned index = 0; index < attributes.num_of_specs; ++index) {
        const auto header = load_prefix<ib_uverbs_flow_spec_hdr>(rest);
        require(header.size >= spec_header_size && header.size <= rest.size());
        flow.specs.push_back({header.type & ~uint32_t{IBV_FLOW_SPEC_INNER},
                              (header.type & IBV_FLOW_SPEC_INNER) != 0,
                              rest.first(header.size).subspan(spec_header_size), previous_type});
        previous_type = header.type;
        rest = rest.subspan(header.size);
    }
    require(rest.empty());
    return flow;
}

std::string spec_names(const FlowRequest& request) {
    constexpr std::array<std::pair<uint32_t, const char*>, 11> known{{
        {IBV_FLOW_SPEC_ETH, "eth"},
        {IBV_FLOW_SPEC_IPV4, "ipv4"},
        {IBV_FLOW_SPEC_IPV6, "ipv6"},
        {IBV_FLOW_SPEC_TCP, "tcp"},
        {IBV_FLOW_SPEC_UDP, "udp"},
        {IBV_FLOW_SPEC_VXLAN_TUNNEL, "vxlan"},
        {IBV_FLOW_SPEC_GRE, "gre"},
        {IBV_FLOW_SPEC_MPLS, "mpls"},
        {IBV_FLOW_SPEC_ACTION_COUNT, "count"},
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
    const Match layer{rule, spec.inner ? match::inner : match::outer};
    switch (spec.type) {
    case IBV_FLOW_SPEC_ETH:
        return match_ethernet(spec, layer);
    case IBV_FLOW_SPEC_IPV4:
        return match_ipv4(spec, layer);
    case IBV_FLOW_SPEC_IPV6:
        return match_ipv6(spec, layer);
    case IBV_FLOW_SPEC_TCP:
    case IBV_FLOW_SPEC_UDP:
        return match_ports(spec, layer);
    case IBV_FLOW_SPEC_VXLAN_TUNNEL:
        return match_vni(spec, rule);
    case IBV_FLOW_SPEC_GRE:
        return match_gre(spec, layer);
    case IBV_FLOW_SPEC_MPLS:
        return match_mpls(spec, layer);
    case IBV_FLOW_SPEC_ACTION_COUNT:
        return;  // The context, which has the counters, deals with it.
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
    rule.mask.set(match::multicast, 1);
    rule.value.set(match::multicast, multicast ? 1 : 0);
    return rule;
}

}  // namespace mlxq::sim
