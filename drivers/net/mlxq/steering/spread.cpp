#include "spread.h"

#include <bit>
#include <cinttypes>

#include "error.h"

namespace mlxq {
namespace {

constexpr std::array networks{Network::ipv4, Network::ipv6};
constexpr std::array transports{Transport::tcp, Transport::udp};

uint64_t types_of(Network network, Transport transport) {
    constexpr uint64_t ipv4 = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 |
                              RTE_ETH_RSS_NONFRAG_IPV4_OTHER | RTE_ETH_RSS_NONFRAG_IPV4_TCP |
                              RTE_ETH_RSS_NONFRAG_IPV4_UDP;
    const uint64_t types = transport == Transport::tcp   ? RTE_ETH_RSS_TCP
                           : transport == Transport::udp ? RTE_ETH_RSS_UDP
                                                         : RTE_ETH_RSS_IP;
    return types & (network == Network::ipv4 ? ipv4 : ~ipv4);
}

// Each destination flag follows its source flag.
uint64_t ends_of(uint64_t source, bool source_only, bool destination_only) {
    return source_only == destination_only ? source * 3 : source_only ? source : source * 2;
}

uint64_t fields_of(Network network, Transport transport, uint64_t types) {
    const auto has = [types](uint64_t any) { return (types & any) != 0; };
    const bool ports = transport != Transport::any && has(types_of(network, transport));
    if (network == Network::any || !(ports || has(types_of(network, Transport::any)))) {
        return 0;
    }
    const uint64_t addresses =
        ends_of(network == Network::ipv4 ? IBV_RX_HASH_SRC_IPV4 : IBV_RX_HASH_SRC_IPV6,
                has(RTE_ETH_RSS_L3_SRC_ONLY), has(RTE_ETH_RSS_L3_DST_ONLY));
    if (!ports) {
        return addresses;
    }
    return addresses | ends_of(transport == Transport::tcp ? IBV_RX_HASH_SRC_PORT_TCP
                                                           : IBV_RX_HASH_SRC_PORT_UDP,
                               has(RTE_ETH_RSS_L4_SRC_ONLY), has(RTE_ETH_RSS_L4_DST_ONLY));
}

uint64_t all_fields_of(uint64_t types) {
    uint64_t fields = 0;
    for (const Network network : networks) {
        for (const Transport transport : transports) {
            fields |= fields_of(network, transport, types);
        }
    }
    return fields;
}

// It has one set of fields for all packets, and hashes the addresses of any that lack the ports.
bool mlx4_hashes_exactly(uint64_t types) {
    const auto has = [types](uint64_t any) { return (types & any) != 0; };
    for (const Network network : networks) {
        for (const Transport transport : transports) {
            const bool hashed =
                has(types_of(network, Transport::any)) &&
                has(types_of(Network::ipv4, transport) | types_of(Network::ipv6, transport));
            if (hashed != has(types_of(network, transport))) {
                return false;
            }
        }
    }
    return true;
}

void check_mlx4_spread(const Spread& spread) {
    const size_t count = spread.queues.size();
    if (!std::has_single_bit(count)) {
        throw Error(ENOTSUP, "a ConnectX-3 spreads over a power of two of queues, not %zu; use %zu",
                    count, std::bit_floor(count));
    }
    for (size_t index = 0; index < count; ++index) {
        if (spread.queues[index] != spread.queues[0] / count * count + index) {
            throw Error(ENOTSUP,
                        "a ConnectX-3 spreads over consecutive queues that start at a multiple of "
                        "their number, such as 0 to %zu",
                        count - 1);
        }
    }
    if (!mlx4_hashes_exactly(spread.types)) {
        throw Error(ENOTSUP,
                    "a ConnectX-3 cannot hash just the RSS types %#" PRIx64
                    "; with TCP or UDP, add RTE_ETH_RSS_IP, and treat IPv4 and IPv6 alike",
                    spread.types);
    }
}

}  // namespace

RssKey rss_key_from(const uint8_t* key, size_t length) {
    if (length != sizeof(RssKey) || key == nullptr) {
        throw Error(EINVAL, "the RSS key has %zu bytes; these cards take %zu",
                    key == nullptr ? 0 : length, sizeof(RssKey));
    }
    return load<RssKey>(key);
}

void check_spread(const Spread& spread, const Capabilities& can) {
    if ((spread.types & ~can.rss_types) != 0) {
        throw Error(ENOTSUP, "the card cannot hash the RSS types %#" PRIx64 "; it has %#" PRIx64,
                    spread.types & ~can.rss_types, can.rss_types);
    }
    if (spread.queues.size() > can.max_rx_queues) {
        throw Error(EINVAL, "RSS lists %zu queues; the card's table has room for %u",
                    spread.queues.size(), can.max_rx_queues);
    }
    if (can.is_mlx4() && spread.types != 0) {
        check_mlx4_spread(spread);
    }
}

std::vector<HashedMatch> split_by_hash(const Match& match, uint64_t types, Family family) {
    if (family == Family::mlx4) {
        return {{match, all_fields_of(types), 0}};
    }
    std::vector<HashedMatch> matches;
    const Headers& outer = match.outer;
    const auto add = [&](Network network, Transport transport) {
        const unsigned rank = transport != Transport::any ? 0 : network != Network::any ? 1 : 2;
        matches.push_back({match, fields_of(network, transport, types), rank});
        matches.back().match.outer.network = network;
        matches.back().match.outer.transport = transport;
    };
    for (const Network network : networks) {
        if (outer.transport != Transport::any || !outer.admits(network)) {
            continue;
        }
        const uint64_t addresses = fields_of(network, Transport::any, types);
        for (const Transport transport : transports) {
            if (outer.admits(transport) && fields_of(network, transport, types) != addresses) {
                add(network, transport);
            }
        }
        if (outer.network == Network::any && addresses != 0) {
            add(network, Transport::any);
        }
    }
    add(outer.network, outer.transport);
    return matches;
}

}  // namespace mlxq
