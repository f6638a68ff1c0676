// What a steering rule matches, in the fields that verbs has.
#pragma once

#include <infiniband/verbs.h>

#include <string>

#include "burst/bursts.h"
#include "device/vport.h"

namespace mlxq {

enum class Network : uint8_t { any, ipv4, ipv6 };
enum class Transport : uint8_t { any, tcp, udp };

template <typename Filter>
struct Masked {
    Filter value{};
    Filter mask{};
};

struct Headers {
    Masked<ibv_flow_eth_filter> ethernet;
    Network network = Network::any;
    Masked<ibv_flow_ipv4_ext_filter> ipv4;
    Masked<ibv_flow_ipv6_filter> ipv6;
    Transport transport = Transport::any;
    Masked<ibv_flow_tcp_udp_filter> ports;

    // Whether a packet of that kind could match.
    bool admits(Network wanted) const;
    bool admits(Transport wanted) const;
};

struct Match {
    Headers outer;
    bool has_vxlan = false;
    Masked<ibv_flow_tunnel_filter> vxlan;
    bool has_inner = false;
    Headers inner;

    static Match destination(const Mac& address);
    static Match multicast();

    Mac destination_mask() const;
    bool is_multicast_only() const;
    bool is_unicast_only() const;
};

// A match as the kernel takes it. Rules with equal ones are one rule to the card.
struct Specs {
    ibv_flow_attr_type type = IBV_FLOW_ATTR_NORMAL;
    uint16_t priority = 0;
    uint8_t count = 0;
    std::string bytes;

    // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0.
    auto operator<=>(const Specs&) const = default;

    template <typename Spec>
    void append(Spec& spec, uint32_t kind) {
        spec.type = static_cast<ibv_flow_spec_type>(kind);
        spec.size = sizeof spec;
        bytes.append(reinterpret_cast<const char*>(&spec), sizeof spec);
        ++count;
    }
};

Specs specs_of(const Match& match, Family family, unsigned priority);

}  // namespace mlxq
