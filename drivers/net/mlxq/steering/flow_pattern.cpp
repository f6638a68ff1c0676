#include <rte_vxlan.h>

#include <algorithm>
#include <utility>

#include "flow_rule.h"

namespace mlxq {
namespace {

[[noreturn]] void refuse(const rte_flow_item& item, const char* message, int code = ENOTSUP) {
    throw FlowRefusal{code, RTE_FLOW_ERROR_TYPE_ITEM, &item, message};
}

template <typename Value>
bool is_all(const Value& value, uint8_t byte) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
    return std::all_of(bytes, bytes + sizeof value, [byte](uint8_t each) { return each == byte; });
}

template <typename Value>
bool is_whole_or_absent(const Value& mask) {
    return is_all(mask, 0) || is_all(mask, 0xff);
}

// An item's fields. Each that the card can match is taken out; none may be left.
template <typename Header>
class Fields {
public:
    Fields(const rte_flow_item& item, const void* default_mask) : item_(item) {
        if (item.spec == nullptr) {
            if (item.mask != nullptr || item.last != nullptr) {
                refuse(item, "an item with a mask or a last needs a spec", EINVAL);
            }
            return;
        }
        const auto* spec = static_cast<const uint8_t*>(item.spec);
        const auto* last = static_cast<const uint8_t*>(item.last);
        std::memcpy(mask_, item.mask != nullptr ? item.mask : default_mask, sizeof mask_);
        bool has_last = false;
        bool is_range = false;
        for (size_t index = 0; index < sizeof mask_; ++index) {
            value_[index] = spec[index] & mask_[index];
            has_last |= last != nullptr && (last[index] & mask_[index]) != 0;
            is_range |= last != nullptr && (last[index] & mask_[index]) != value_[index];
        }
        if (has_last && is_range) {
            refuse(item, "the card matches no ranges; use a mask");
        }
    }

    // Moves the field at `offset` into `filter`'s `member`.
    template <typename Filter, typename Member>
    void take(size_t offset, Masked<Filter>& filter, Member Filter::*member) {
        std::memcpy(&(filter.value.*member), value_ + offset, sizeof(Member));
        std::memcpy(&(filter.mask.*member), mask_ + offset, sizeof(Member));
        std::memset(mask_ + offset, 0, sizeof(Member));
    }

    template <typename Value>
    Masked<Value> take_bits(size_t offset, Value bits) {
        const Value mask = load<Value>(mask_ + offset);
        store(mask_ + offset, static_cast<Value>(mask & ~bits));
        return {static_cast<Value>(load<Value>(value_ + offset) & bits),
                static_cast<Value>(mask & bits)};
    }

    void require_none_left(const char* message) const {
        if (!is_all(mask_, 0)) {
            refuse(item_, message);
        }
    }

private:
    const rte_flow_item& item_;
    uint8_t value_[sizeof(Header)] = {};
    uint8_t mask_[sizeof(Header)] = {};
};

// rte_flow.h hides its default masks from C++.
template <typename Header, size_t offset, size_t length>
constexpr auto mask_of = [] {
    std::array<uint8_t, sizeof(Header)> mask{};
    std::fill_n(mask.begin() + offset, length, 0xff);
    return mask;
}();

bool is_vlan_type(rte_be16_t type) {
    return type == RTE_BE16(RTE_ETHER_TYPE_VLAN) || type == RTE_BE16(RTE_ETHER_TYPE_QINQ);
}

const rte_flow_item* skip_void(const rte_flow_item* item) {
    while (item->type == RTE_FLOW_ITEM_TYPE_VOID) {
        ++item;
    }
    return item;
}

class PatternParser {
public:
    explicit PatternParser(Family family) : is_mlx4_(family == Family::mlx4) {}

    Match parse(const rte_flow_item* items) {
        item_ = skip_void(items);
        const rte_flow_item& first = *item_;
        headers(match_.outer);
        if (is_next(RTE_FLOW_ITEM_TYPE_VXLAN)) {
            vxlan();
            match_.has_inner = !is_next(RTE_FLOW_ITEM_TYPE_END);
            headers(match_.inner);
        }
        if (!is_next(RTE_FLOW_ITEM_TYPE_END)) {
            refuse(
                *item_,
                "the card matches eth, vlan, ipv4 or ipv6, tcp or udp, and vxlan, in this order");
        }
        if (is_mlx4_) {
            check_mlx4_destination(first);
        }
        return match_;
    }

private:
    bool is_next(rte_flow_item_type type) const { return item_->type == type; }

    const rte_flow_item& consume() { return *std::exchange(item_, skip_void(item_ + 1)); }

    void headers(Headers& into) {
        if (is_next(RTE_FLOW_ITEM_TYPE_ETH)) {
            ethernet(into);
        }
        if (is_next(RTE_FLOW_ITEM_TYPE_IPV4) || is_next(RTE_FLOW_ITEM_TYPE_IPV6)) {
            network(into);
            if (is_next(RTE_FLOW_ITEM_TYPE_TCP)) {
                transport<rte_flow_item_tcp>(into, Transport::tcp);
            } else if (is_next(RTE_FLOW_ITEM_TYPE_UDP)) {
                transport<rte_flow_item_udp>(into, Transport::udp);
            }
        }
    }

    // The card's EtherType is the one after any tag.
    void check_type(const rte_flow_item& item, const Headers& headers) const {
        const auto& [value, mask] = headers.ethernet;
        if (is_mlx4_ && mask.ether_type != 0) {
            refuse(item, "a ConnectX-3 would ignore the EtherType; leave it out");
        }
        if (!is_whole_or_absent(mask.ether_type) || is_vlan_type(value.ether_type)) {
            refuse(item, "the card matches a whole EtherType, after a vlan item if there is a tag");
        }
    }

    void ethernet(Headers& into) {
        using Filter = ibv_flow_eth_filter;
        const rte_flow_item& item = consume();
        const bool has_tag = is_next(RTE_FLOW_ITEM_TYPE_VLAN);
        Fields<rte_flow_item_eth> fields(item, &mask_of<rte_flow_item_eth, 0, 12>);
        fields.take(offsetof(rte_ether_hdr, dst_addr), into.ethernet, &Filter::dst_mac);
        fields.take(offsetof(rte_ether_hdr, src_addr), into.ethernet, &Filter::src_mac);
        fields.take(offsetof(rte_ether_hdr, ether_type), into.ethernet, &Filter::ether_type);
        if (has_tag) {
            constexpr size_t has_vlan_at = RTE_ALIGN_CEIL(sizeof(rte_ether_hdr), 2);
            const auto tagged = fields.take_bits<uint8_t>(has_vlan_at, 1);
            if (tagged.value != tagged.mask ||
                into.ethernet.value.ether_type !=
                    (RTE_BE16(RTE_ETHER_TYPE_VLAN) & into.ethernet.mask.ether_type)) {
                refuse(item, "before a vlan item, the type can only be 0x8100");
            }
        }
        fields.require_none_left("the card cannot match has_vlan without a vlan item");
        if (is_mlx4_ && !is_all(into.ethernet.mask.src_mac, 0)) {
            refuse(item, "a ConnectX-3 would ignore the source MAC; leave it out of the mask");
        }
        check_type(has_tag ? vlan(into) : item, into);
    }

    const rte_flow_item& vlan(Headers& into) {
        using Filter = ibv_flow_eth_filter;
        constexpr std::array<uint8_t, sizeof(rte_flow_item_vlan)> id_only{0x0f, 0xff};
        const rte_flow_item& item = consume();
        Fields<rte_flow_item_vlan> fields(item, &id_only);
        fields.take(offsetof(rte_vlan_hdr, vlan_tci), into.ethernet, &Filter::vlan_tag);
        fields.take(offsetof(rte_vlan_hdr, eth_proto), into.ethernet, &Filter::ether_type);
        fields.require_none_left("the card cannot match has_more_vlan");
        if (into.ethernet.mask.vlan_tag == 0) {
            refuse(item, "the card cannot match just any tag; give a VLAN id");
        }
        if (is_mlx4_ && into.ethernet.mask.vlan_tag != RTE_BE16(RTE_ETHER_MAX_VLAN_ID)) {
            refuse(item, "a ConnectX-3 matches a whole VLAN id and no priority; mask with 0x0fff");
        }
        return item;
    }

    void network(Headers& into) {
        const Network kind = is_next(RTE_FLOW_ITEM_TYPE_IPV4) ? Network::ipv4 : Network::ipv6;
        const rte_flow_item& item = consume();
        if (!into.admits(kind)) {
            refuse(item, "the EtherType before this item is another protocol's", EINVAL);
        }
        into.network = kind;
        if (kind == Network::ipv4) {
            ipv4(item, into.ipv4);
        } else {
            ipv6(item, into.ipv6);
        }
        if (!is_whole_or_absent(into.ipv4.mask.proto) ||
            !is_whole_or_absent(into.ipv6.mask.next_hdr)) {
            refuse(item, "the card matches a whole protocol number; mask with 0xff");
        }
    }

    void ipv4(const rte_flow_item& item, Masked<ibv_flow_ipv4_ext_filter>& into) const {
        using Filter = ibv_flow_ipv4_ext_filter;
        constexpr size_t addresses = offsetof(rte_ipv4_hdr, src_addr);
        Fields<rte_flow_item_ipv4> fields(item, &mask_of<rte_flow_item_ipv4, addresses, 8>);
        fields.take(addresses, into, &Filter::src_ip);
        fields.take(offsetof(rte_ipv4_hdr, dst_addr), into, &Filter::dst_ip);
        if (is_mlx4_) {
            if (!is_whole_or_absent(into.mask.src_ip) || !is_whole_or_absent(into.mask.dst_ip)) {
                refuse(item, "a ConnectX-3 matches whole addresses, and no prefixes");
            }
            fields.require_none_left("of IPv4, a ConnectX-3 matches only the addresses");
        }
        fields.take(offsetof(rte_ipv4_hdr, next_proto_id), into, &Filter::proto);
        fields.take(offsetof(rte_ipv4_hdr, type_of_service), into, &Filter::tos);
        fields.require_none_left("of IPv4, the card matches the addresses, protocol and TOS");
    }

    void ipv6(const rte_flow_item& item, Masked<ibv_flow_ipv6_filter>& into) const {
        using Filter = ibv_flow_ipv6_filter;
        if (is_mlx4_) {
            refuse(item, "a ConnectX-3 cannot match IPv6");
        }
        constexpr size_t addresses = offsetof(rte_ipv6_hdr, src_addr);
        Fields<rte_flow_item_ipv6> fields(item, &mask_of<rte_flow_item_ipv6, addresses, 32>);
        fields.take(addresses, into, &Filter::src_ip);
        fields.take(offsetof(rte_ipv6_hdr, dst_addr), into, &Filter::dst_ip);
        fields.take(offsetof(rte_ipv6_hdr, proto), into, &Filter::next_hdr);
        const auto first_word = fields.take_bits<rte_be32_t>(0, RTE_BE32(0x0fffffff));
        const auto unpack = [](Filter& filter, rte_be32_t word) {
            filter.flow_label = word & RTE_BE32(RTE_IPV6_HDR_FL_MASK);
            filter.traffic_class = rte_be_to_cpu_32(word) >> RTE_IPV6_HDR_TC_SHIFT;
        };
        unpack(into.value, first_word.value);
        unpack(into.mask, first_word.mask);
        fields.require_none_left(
            "of IPv6, the card matches the addresses, protocol, traffic class and flow label");
    }

    template <typename Item>
    void transport(Headers& into, Transport kind) {
        const rte_flow_item& item = consume();
        if (!into.admits(kind)) {
            refuse(item, "the protocol before this item is another", EINVAL);
        }
        into.transport = kind;
        Fields<Item> fields(item, &mask_of<Item, 0, 4>);
        fields.take(0, into.ports, &ibv_flow_tcp_udp_filter::src_port);
        fields.take(2, into.ports, &ibv_flow_tcp_udp_filter::dst_port);
        fields.require_none_left("of TCP and UDP, the card matches only the ports");
        if (is_mlx4_ && !(is_whole_or_absent(into.ports.mask.src_port) &&
                          is_whole_or_absent(into.ports.mask.dst_port))) {
            refuse(item, "a ConnectX-3 matches whole ports; mask with 0xffff");
        }
    }

    void vxlan() {
        const rte_flow_item& item = consume();
        auto& [port, port_mask] = match_.outer.ports;
        if (is_mlx4_) {
            refuse(item, "a ConnectX-3 cannot match VXLAN");
        }
        if (match_.outer.transport != Transport::udp ||
            port.dst_port != (RTE_BE16(RTE_VXLAN_DEFAULT_PORT) & port_mask.dst_port)) {
            refuse(item, "the card finds VXLAN only after a udp item, on port 4789");
        }
        port.dst_port = RTE_BE16(RTE_VXLAN_DEFAULT_PORT);
        port_mask.dst_port = UINT16_MAX;
        constexpr size_t id_at = offsetof(rte_vxlan_hdr, vx_vni);
        Fields<rte_flow_item_vxlan> fields(item, &mask_of<rte_flow_item_vxlan, id_at, 3>);
        const auto id = fields.take_bits<rte_be32_t>(id_at, RTE_BE32(0xffffff00));
        fields.require_none_left("of VXLAN, the card matches only the VNI");
        match_.has_vxlan = true;
        match_.vxlan = {{id.value << 8}, {id.mask << 8}};  // In the last three bytes.
    }

    void check_mlx4_destination(const rte_flow_item& item) const {
        const Mac mask = match_.destination_mask();
        const bool special = is_all(mask, 0) || (match_.is_multicast_only() &&
                                                 mask == Match::multicast().destination_mask());
        const bool alone =
            match_.outer.network == Network::any && match_.outer.ethernet.mask.vlan_tag == 0;
        if (!is_all(mask, 0xff) && !(special && alone)) {
            refuse(item, "a ConnectX-3 needs an eth item with a whole destination MAC here");
        }
    }

    bool is_mlx4_;
    const rte_flow_item* item_ = nullptr;
    Match match_;
};

}  // namespace

Match parse_pattern(const rte_flow_item* items, Family family) {
    return PatternParser(family).parse(items);
}

}  // namespace mlxq
