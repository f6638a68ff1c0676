// A steering rule: a typed match, a priority and a list of actions. It says nothing of how a back
// end installs it.
#pragma once

#include <infiniband/verbs.h>
#include <rte_flow.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <variant>

#include "device/netdev.h"
#include "flow_counter.h"
#include "rss.h"

namespace mlxq {

// A field of a header, in network byte order. The value has no bit set outside the mask.
template <typename Field>
struct Masked {
    Field value{};
    Field mask{};

    auto operator<=>(const Masked&) const = default;  // NOLINT(modernize-use-nullptr)
    bool is_used() const { return mask != Field{}; }
    bool is_whole() const {
        const auto bytes = std::bit_cast<std::array<uint8_t, sizeof mask>>(mask);
        return std::ranges::count(bytes, 0xff) == sizeof mask;
    }
    bool is_partial() const { return is_used() && !is_whole(); }
};

// The kind of a VLAN tag, in two bits: 802.1Q (0x8100), and 802.1ad (0x88a8).
constexpr Masked<uint8_t> customer_tag{1, 1};
constexpr Masked<uint8_t> service_tag{2, 2};
constexpr Masked<uint8_t> no_tag{0, 3};

struct Headers {
    Masked<Mac> destination, source;
    Masked<uint8_t> tag, second_tag;
    Masked<rte_be16_t> tci, second_tci;
    Masked<rte_be16_t> ether_type;  // The one after all tags.

    Network network = Network::any;
    Masked<rte_be32_t> source_ipv4, destination_ipv4, flow_label;
    Masked<std::array<uint8_t, 16>> source_ipv6, destination_ipv6;
    Masked<uint8_t> protocol;  // Unused once `transport` says it.
    Masked<uint8_t> traffic_class, hop_limit, is_fragment;

    Transport transport = Transport::any;
    Masked<rte_be16_t> source_port, destination_port;
    Masked<uint8_t> tcp_flags;
    Masked<rte_be16_t> icmp_type_and_code;
    Masked<rte_be32_t> icmp_echo;  // The identifier and the sequence number.
    Masked<rte_be32_t> spi;

    auto operator<=>(const Headers&) const = default;  // NOLINT(modernize-use-nullptr)

    void set_transport(Transport named) {
        protocol = named == Transport::any ? protocol : Masked<uint8_t>{};
        transport = named;
    }
    Masked<uint8_t> ip_protocol() const {
        return transport == Transport::any ? protocol
                                           : Masked<uint8_t>{static_cast<uint8_t>(transport), 0xff};
    }

    // Whether a packet of that type could match.
    bool admits(Network wanted) const {
        const uint16_t type = wanted == Network::ipv4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6;
        return (network == Network::any || network == wanted) &&
               (!ether_type.is_used() || ether_type.value == rte_cpu_to_be_16(type));
    }
    bool admits(Transport wanted) const {
        return (transport == Transport::any || transport == wanted) &&
               (!protocol.is_used() || protocol.value == static_cast<uint8_t>(wanted));
    }
};

constexpr Mac broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
constexpr Masked<Mac> any_multicast{{RTE_ETHER_GROUP_ADDR}, {RTE_ETHER_GROUP_ADDR}};

// Two hardware rules that are the same to the card must have equal Matches, so that RuleTable sees
// it. The outer headers therefore say which tunnel there is.
struct Match {
    Headers outer;
    bool is_tunnel = false;  // The pattern has a tunnel's item. No hardware rule has this set.
    Masked<rte_be32_t> vni, gpe_vni;  // Each in the last three bytes.
    Masked<uint8_t> gpe_flags, gpe_protocol;
    Masked<rte_be16_t> gre_flags, gre_protocol;
    Masked<rte_be32_t> gre_key;
    Masked<rte_be32_t> mpls;  // The first label, with its class, stack bit and TTL.
    Headers inner;

    auto operator<=>(const Match&) const = default;  // NOLINT(modernize-use-nullptr)
    bool is_multicast_only() const {
        return (outer.destination.value[0] & RTE_ETHER_GROUP_ADDR) != 0;
    }
};

struct Drop {
    bool operator==(const Drop&) const = default;
};

struct Mark {
    uint32_t flow_tag;
    bool operator==(const Mark&) const = default;
};

using SharedCounter = std::shared_ptr<FlowCounter>;

// A QP that hashes into an indirection table. Backend::expand puts one in place of each RssConfig.
using HashQp = std::shared_ptr<ibv_qp>;

// A new flow action is added to this list. steering/flow_rule.cpp then reads it from rte_flow, and
// the compiler asks for it in verbs_flow.cpp and matcher_flow.cpp. A queue action is RSS over one
// queue.
using Action = std::variant<RssConfig, HashQp, Drop, Mark, SharedCounter>;

struct Rule {
    Match match;
    unsigned priority = 0;
    std::vector<Action> actions;

    template <typename Kind>
    const Kind* find() const {
        const auto found = std::ranges::find_if(
            actions, [](const Action& each) { return std::holds_alternative<Kind>(each); });
        return found != actions.end() ? &std::get<Kind>(*found) : nullptr;
    }

    template <typename Kind>
    void remove() {
        std::erase_if(actions,
                      [](const Action& each) { return std::holds_alternative<Kind>(each); });
    }

    size_t rx_queues_needed() const {
        const auto* rss = find<RssConfig>();
        return rss != nullptr ? std::ranges::max(rss->queues) + 1 : 1;
    }
};

// What rte_flow_error_set takes. The message outlives the call.
struct FlowRefusal {
    int code;
    rte_flow_error_type type;
    const void* cause;
    const char* message;
};

}  // namespace mlxq
