// From an rte_flow pattern to a Match.
#include <rte_vxlan.h>

#include <utility>

#include "flow_rule.h"

namespace mlxq {
namespace {

[[noreturn]] void refuse(const rte_flow_item& item, const char* message, int code = ENOTSUP) {
    throw FlowRefusal{code, RTE_FLOW_ERROR_TYPE_ITEM, &item, message};
}

// An item's spec and mask. Each field that a Match has is taken out, and then none may be left.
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

    template <typename Field>
    void take(size_t offset, Masked<Field>& field) {
        field = {load<Field>(value_ + offset), load<Field>(mask_ + offset)};
        store(mask_ + offset, Field{});
    }

    template <typename Value>
    Masked<Value> take_bits(size_t offset, Value bits) {
        const Value mask = load<Value>(mask_ + offset);
        store(mask_ + offset, static_cast<Value>(mask & ~bits));
        return {static_cast<Value>(load<Value>(value_ + offset) & bits),
                static_cast<Value>(mask & bits)};
    }

    void require_none_left(const char* message) const {
        if (std::ranges::count(mask_, 0) != sizeof mask_) {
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
    explicit PatternParser(const Backend& backend) : backend_(backend) {}

    Match parse(const rte_flow_item* items) {
        item_ = skip_void(items);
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
        return match_;
    }

private:
    bool is_next(rte_flow_item_type type) const { return item_->type == type; }

    const rte_flow_item& consume() { return *std::exchange(item_, skip_void(item_ + 1)); }

    // The item that was parsed last is the cause, as those before it have passed.
    void ask_backend(const rte_flow_item& item) const {
        if (const char* objection = backend_.objection_to(match_)) {
            refuse(item, objection);
        }
    }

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

    void ethernet(Headers& into) {
        const rte_flow_item& item = consume();
        const bool has_tag = is_next(RTE_FLOW_ITEM_TYPE_VLAN);
        Fields<rte_flow_item_eth> fields(item, &mask_of<rte_flow_item_eth, 0, 12>);
        fields.take(offsetof(rte_ether_hdr, dst_addr), into.destination);
        fields.take(offsetof(rte_ether_hdr, src_addr), into.source);
        fields.take(offsetof(rte_ether_hdr, ether_type), into.ether_type);
        if (has_tag) {
            constexpr size_t has_vlan_at = RTE_ALIGN_CEIL(sizeof(rte_ether_hdr), 2);
            const auto tagged = fields.take_bits<uint8_t>(has_vlan_at, 1);
            const auto type = std::exchange(into.ether_type, {});
            if (tagged.value != tagged.mask ||
                type.value != (RTE_BE16(RTE_ETHER_TYPE_VLAN) & type.mask)) {
                refuse(item, "before a vlan item, the type can only be 0x8100");
            }
        }
        fields.require_none_left("the card cannot match has_vlan without a vlan item");
        ask_backend(item);
        const rte_flow_item& last = has_tag ? vlan(into) : item;
        if (into.ether_type.is_partial() || is_vlan_type(into.ether_type.value)) {
            refuse(last, "the card matches a whole EtherType, after a vlan item if there is a tag");
        }
    }

    const rte_flow_item& vlan(Headers& into) {
        constexpr std::array<uint8_t, sizeof(rte_flow_item_vlan)> id_only{0x0f, 0xff};
        const rte_flow_item& item = consume();
        Fields<rte_flow_item_vlan> fields(item, &id_only);
        fields.take(offsetof(rte_vlan_hdr, vlan_tci), into.vlan_tci);
        fields.take(offsetof(rte_vlan_hdr, eth_proto), into.ether_type);
        fields.require_none_left("the card cannot match has_more_vlan");
        if (!into.vlan_tci.is_used()) {
            refuse(item, "the card cannot match just any tag; give a VLAN id");
        }
        ask_backend(item);
        return item;
    }

    void network(Headers& into) {
        const Network version = is_next(RTE_FLOW_ITEM_TYPE_IPV4) ? Network::ipv4 : Network::ipv6;
        const rte_flow_item& item = consume();
        if (!into.admits(version)) {
            refuse(item, "the EtherType before this item is another protocol's", EINVAL);
        }
        into.network = version;
        ask_backend(item);
        (version == Network::ipv4 ? ipv4 : ipv6)(item, into);
        ask_backend(item);
        if (into.protocol.is_partial()) {
            refuse(item, "the card matches a whole protocol number; mask with 0xff");
        }
    }

    static void ipv4(const rte_flow_item& item, Headers& into) {
        constexpr size_t addresses = offsetof(rte_ipv4_hdr, src_addr);
        Fields<rte_flow_item_ipv4> fields(item, &mask_of<rte_flow_item_ipv4, addresses, 8>);
        fields.take(addresses, into.source_ipv4);
        fields.take(offsetof(rte_ipv4_hdr, dst_addr), into.destination_ipv4);
        fields.take(offsetof(rte_ipv4_hdr, next_proto_id), into.protocol);
        fields.take(offsetof(rte_ipv4_hdr, type_of_service), into.traffic_class);
        fields.require_none_left(
            "of IPv4, the card matches at most the addresses, protocol and TOS");
    }

    static void ipv6(const rte_flow_item& item, Headers& into) {
        constexpr size_t addresses = offsetof(rte_ipv6_hdr, src_addr);
        Fields<rte_flow_item_ipv6> fields(item, &mask_of<rte_flow_item_ipv6, addresses, 32>);
        fields.take(addresses, into.source_ipv6);
        fields.take(offsetof(rte_ipv6_hdr, dst_addr), into.destination_ipv6);
        fields.take(offsetof(rte_ipv6_hdr, proto), into.protocol);
        into.flow_label = fields.take_bits<rte_be32_t>(0, RTE_BE32(RTE_IPV6_HDR_FL_MASK));
        const auto [value, mask] = fields.take_bits<rte_be32_t>(0, RTE_BE32(RTE_IPV6_HDR_TC_MASK));
        into.traffic_class = {
            static_cast<uint8_t>(rte_be_to_cpu_32(value) >> RTE_IPV6_HDR_TC_SHIFT),
            static_cast<uint8_t>(rte_be_to_cpu_32(mask) >> RTE_IPV6_HDR_TC_SHIFT)};
        fields.require_none_left(
            "of IPv6, the card matches the addresses, protocol, traffic class and flow label");
    }

    template <typename Item>
    void transport(Headers& into, Transport protocol) {
        const rte_flow_item& item = consume();
        if (!into.admits(protocol)) {
            refuse(item, "the protocol before this item is another", EINVAL);
        }
        into.transport = protocol;
        Fields<Item> fields(item, &mask_of<Item, 0, 4>);
        fields.take(0, into.source_port);
        fields.take(2, into.destination_port);
        fields.require_none_left("of TCP and UDP, the card matches only the ports");
        ask_backend(item);
    }

    void vxlan() {
        const rte_flow_item& item = consume();
        match_.has_vxlan = true;
        ask_backend(item);
        Masked<rte_be16_t>& port = match_.outer.destination_port;
        if (match_.outer.transport != Transport::udp ||
            port.value != (RTE_BE16(RTE_VXLAN_DEFAULT_PORT) & port.mask)) {
            refuse(item, "the card finds VXLAN only after a udp item, on port 4789");
        }
        port = {RTE_BE16(RTE_VXLAN_DEFAULT_PORT), UINT16_MAX};
        constexpr size_t vni_at = offsetof(rte_vxlan_hdr, vx_vni);
        Fields<rte_flow_item_vxlan> fields(item, &mask_of<rte_flow_item_vxlan, vni_at, 3>);
        const auto vni = fields.take_bits<rte_be32_t>(vni_at, RTE_BE32(0xffffff00));
        fields.require_none_left("of VXLAN, the card matches only the VNI");
        match_.vni = {vni.value << 8, vni.mask << 8};
    }

    const Backend& backend_;
    const rte_flow_item* item_ = nullptr;
    Match match_;
};

}  // namespace

Match parse_pattern(const rte_flow_item* items, const Backend& backend) {
    return PatternParser(backend).parse(items);
}

}  // namespace mlxq
