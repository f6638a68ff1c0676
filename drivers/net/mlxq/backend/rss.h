// RSS: ethdev's hash types, and the header fields that they mean to the card.
#pragma once

#include <netinet/in.h>

#include <array>
#include <vector>

namespace mlxq {

enum class Network : uint8_t { any, ipv4, ipv6 };
// The header after an IP header.
enum class Transport : uint8_t {
    any,
    icmp = IPPROTO_ICMP,
    ipv4 = IPPROTO_IPIP,
    tcp = IPPROTO_TCP,
    udp = IPPROTO_UDP,
    ipv6 = IPPROTO_IPV6,
    gre = IPPROTO_GRE,
    esp = IPPROTO_ESP,
    icmp6 = IPPROTO_ICMPV6,
};
inline constexpr std::array networks{Network::ipv4, Network::ipv6};
inline constexpr std::array transports{Transport::tcp, Transport::udp};

constexpr bool has_ports(Transport transport) {
    return transport == Transport::tcp || transport == Transport::udp;
}

using RssKey = std::array<uint8_t, 40>;

// This is the key of net/mlx4 and net/mlx5, so flows land on the same queues as there.
constexpr RssKey default_rss_key{0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2,
                                 0x83, 0x19, 0xdb, 0x1a, 0x3e, 0x94, 0x6b, 0x9e, 0x38, 0xd9,
                                 0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7, 0xd9, 0x56,
                                 0x3d, 0x59, 0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a};

struct RssConfig {
    std::vector<uint16_t> queues{0};  // These repeat to fill the indirection table.
    uint64_t types = 0;               // What is not hashed goes to the first queue.
    RssKey key = default_rss_key;
    bool is_ports_own = false;  // It is not a flow rule's, so the card may choose a tunnel's layer.
    bool is_inner = false;      // It hashes the packet inside a tunnel.

    bool operator==(const RssConfig&) const = default;
};

// Throws if the key is not one that the cards take.
RssKey rss_key_from(const uint8_t* key, size_t length);

// The RTE_ETH_RSS types that ask to hash such packets: by their ports or, with `any`, by addresses.
uint64_t rss_types_of(Network network, Transport transport);

// The IBV_RX_HASH fields by which `types` hashes such packets, or 0.
uint64_t hash_fields_of(Network network, Transport transport, uint64_t types);

}  // namespace mlxq
