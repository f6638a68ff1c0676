// A rule as mlx5dv_create_flow takes it, for the fields that verbs has no spec for. Its mask and
// its value have the firmware's layout, fte_match_param in the kernel's mlx5_ifc.h. That is
// big-endian, in parts of 64 bytes:
//
//   | outer headers | misc | inner headers | misc 2 | misc 3 |
#include <infiniband/mlx5dv.h>

#include "backend.h"

namespace mlxq {
namespace {

enum Part : size_t { outer_part, misc_part, inner_part, misc2_part, misc3_part, part_count };
constexpr size_t part_size = 64;

// An mlx5dv_flow_match_parameters, with room for its flexible array.
struct MatchParameters {
    size_t size = 0;
    std::array<uint8_t, part_count * part_size> bytes{};

    auto* for_verbs() { return reinterpret_cast<mlx5dv_flow_match_parameters*>(this); }
};

class MatchWriter {
public:
    explicit MatchWriter(const Match& match) {
        add_headers(match.outer, outer_part);
        add_headers(match.inner, inner_part);
        add_tunnel(match);
    }

    MatchParameters mask;
    MatchParameters value;
    uint8_t criteria = 0;  // One bit for each part that is used.

private:
    // `at` counts bytes. Fields may share a byte, so each is ORed in.
    template <typename Field>
    void put(Part part, size_t at, const Masked<Field>& field) {
        if (!field.is_used()) {
            return;
        }
        using Bytes = std::array<uint8_t, sizeof(Field)>;
        for (size_t index = 0; index < sizeof(Field); ++index) {
            mask.bytes[part * part_size + at + index] |= std::bit_cast<Bytes>(field.mask)[index];
            value.bytes[part * part_size + at + index] |= std::bit_cast<Bytes>(field.value)[index];
        }
        criteria |= 1 << part;
        mask.size = value.size = std::max(mask.size, (part + 1) * part_size);
    }

    // Moves the bits `from` of a small field to `to`.
    static Masked<uint8_t> bit(Masked<uint8_t> field, uint8_t from, uint8_t to) {
        return {static_cast<uint8_t>(when((field.value & from) != 0, to)),
                static_cast<uint8_t>(when((field.mask & from) != 0, to))};
    }

    // fte_match_set_lyr_2_4, and this layer's share of fte_match_set_misc and fte_match_set_misc3.
    void add_headers(const Headers& headers, Part part) {
        const bool is_inner = part == inner_part;
        put(part, 0, headers.source);
        put(part, 6, headers.ether_type);
        put(part, 8, headers.destination);
        put(part, 14, headers.tci);
        put(part, 18, bit(headers.tag, customer_tag.value, 0x80));
        put(part, 18, bit(headers.tag, service_tag.value, 0x40));
        put(misc_part, is_inner ? 10 : 8, headers.second_tci);
        put(misc_part, 12, bit(headers.second_tag, customer_tag.value, is_inner ? 0x40 : 0x80));
        put(misc_part, 12, bit(headers.second_tag, service_tag.value, is_inner ? 0x10 : 0x20));

        if (headers.network != Network::any) {
            const uint8_t version = headers.network == Network::ipv4 ? 4 : 6;
            put(part, 18, Masked<uint8_t>{static_cast<uint8_t>(version << 1), 0xf << 1});
        }
        put(part, 16, headers.ip_protocol());
        put(part, 17, headers.traffic_class);
        put(part, 18, bit(headers.is_fragment, 1, 0x20));
        put(part, 27, headers.hop_limit);
        put(part, 32, headers.source_ipv6);
        put(part, 44, headers.source_ipv4);
        put(part, 48, headers.destination_ipv6);
        put(part, 60, headers.destination_ipv4);
        put(misc_part, is_inner ? 32 : 28, headers.flow_label);

        const size_t ports = headers.transport == Transport::tcp ? 20 : 28;
        put(part, ports, headers.source_port);
        put(part, ports + 2, headers.destination_port);
        put(part, 19, headers.tcp_flags);
        put(misc_part, is_inner ? 44 : 48, headers.spi);
        put(misc3_part, 24, headers.icmp_echo);
        put(misc3_part, headers.transport == Transport::icmp ? 32 : 34, headers.icmp_type_and_code);
    }

    void add_tunnel(const Match& match) {
        const Transport around = match.outer.transport;
        put(misc_part, 0, match.gre_flags);
        put(misc_part, 14, match.gre_protocol);
        put(misc_part, 16, match.gre_key);
        put(misc_part, 19, match.vni);  // It starts at 20, and our first byte is empty.
        put(misc2_part,
            around == Transport::udp   ? 12
            : around == Transport::gre ? 8
                                       : 0,
            match.mpls);
        put(misc3_part, 16, match.gpe_vni);
        put(misc3_part, 20, match.gpe_protocol);
        put(misc3_part, 21, match.gpe_flags);
    }
};

const char* matcher_only_field(const Headers& headers) {
    // A verbs spec that masks the TCI asks for an 802.1Q tag, and no other says anything of tags.
    const bool has_plain_tag =
        headers.tag == (headers.tci.is_used() ? customer_tag : Masked<uint8_t>{});
    return headers.second_tag.is_used()    ? "a second VLAN tag"
           : !has_plain_tag                ? "has_vlan, or a tag's type"
           : headers.hop_limit.is_used()   ? "the TTL or hop limit"
           : headers.is_fragment.is_used() ? "fragments"
           : headers.tcp_flags.is_used()   ? "TCP flags"
           : headers.spi.is_used()         ? "the SPI"
           : headers.icmp_type_and_code.is_used() || headers.icmp_echo.is_used() ? "ICMP's fields"
                                                                                 : nullptr;
}

// There is one of these for each kind of Action.
struct MatcherActions {
    void operator()(const HashQp& qp) { to.qp = qp.get(); }
    void operator()(const RssConfig&) {}
    void operator()(const Drop&) { drops = true; }
    void operator()(const Mark& mark) {
        list.push_back({.type = MLX5DV_FLOW_ACTION_TAG, .tag_value = mark.flow_tag});
    }
    void operator()(const SharedCounter&) {}  // parse_rule has refused it.

    std::vector<mlx5dv_flow_action_attr> list;
    mlx5dv_flow_action_attr to{.type = MLX5DV_FLOW_ACTION_DEST_IBV_QP};
    bool drops = false;
};

}  // namespace

const char* matcher_only_field(const Match& match) {
    if (match.gre_flags.is_used()) {
        return "GRE's flags or key, or NVGRE";
    }
    if (match.gpe_flags.is_used() || match.gpe_protocol.is_used() || match.gpe_vni.is_used()) {
        return "VXLAN-GPE's fields";
    }
    const char* outer = matcher_only_field(match.outer);
    return outer != nullptr ? outer : matcher_only_field(match.inner);
}

// A matcher is only a record in the kernel, which groups rules by their masks anyway. So each rule
// has its own.
HardwareRule create_matcher_flow(ibv_context* context, const Rule& rule) {
    MatchWriter match(rule.match);
    mlx5dv_flow_matcher_attr attributes{
        .type = IBV_FLOW_ATTR_NORMAL,
        .priority = static_cast<uint16_t>(rule.priority),
        .match_criteria_enable = match.criteria,
        .match_mask = match.mask.for_verbs(),
    };
    mlx5dv_flow_matcher* created = mlx5dv_create_flow_matcher(context, &attributes);
    if (created == nullptr) {
        throw verbs_error(errno, "create a flow matcher");
    }
    const std::shared_ptr<mlx5dv_flow_matcher> matcher(created, mlx5dv_destroy_flow_matcher);

    MatcherActions actions;
    for (const Action& action : rule.actions) {
        std::visit(actions, action);
    }
    actions.list.push_back(actions.drops ? mlx5dv_flow_action_attr{.type = MLX5DV_FLOW_ACTION_DROP}
                                         : actions.to);
    Owned<ibv_flow> flow = own(mlx5dv_create_flow(matcher.get(), match.value.for_verbs(),
                                                  actions.list.size(), actions.list.data()),
                               describe_adding(rule.match));
    return {flow.release(), [matcher](ibv_flow* removed) { Destroy()(removed); }};
}

// The firmware parses these headers only under some profiles, and otherwise refuses the rule.
const char* describe_adding(const Match& match) {
    const bool needs_profile =
        match.mpls.is_used() || (MatchWriter(match).criteria & 1 << misc3_part) != 0;
    return needs_profile ? "add a steering rule (the fields of ICMP, MPLS and VXLAN-GPE depend on "
                           "the firmware's FLEX_PARSER_PROFILE_ENABLE)"
                         : "add a steering rule";
}

}  // namespace mlxq
