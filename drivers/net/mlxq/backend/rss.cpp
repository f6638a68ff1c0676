#include "rss.h"

#include <infiniband/verbs.h>

#include "base/bytes.h"
#include "base/error.h"

namespace mlxq {

uint64_t rss_types_of(Network network, Transport transport) {
    constexpr uint64_t ipv4 = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 |
                              RTE_ETH_RSS_NONFRAG_IPV4_OTHER | RTE_ETH_RSS_NONFRAG_IPV4_TCP |
                              RTE_ETH_RSS_NONFRAG_IPV4_UDP;
    const uint64_t types = transport == Transport::tcp   ? RTE_ETH_RSS_TCP
                           : transport == Transport::udp ? RTE_ETH_RSS_UDP
                                                         : RTE_ETH_RSS_IP;
    return types & (network == Network::ipv4 ? ipv4 : ~ipv4);
}

uint64_t hash_fields_of(Network network, Transport transport, uint64_t types) {
    const auto has = [types](uint64_t any) { return (types & any) != 0; };
    if (transport == Transport::esp) {
        return hash_fields_of(network, Transport::any, types) |
               when(has(RTE_ETH_RSS_ESP), IBV_RX_HASH_IPSEC_SPI);
    }
    const bool ports = has_ports(transport) && has(rss_types_of(network, transport));
    if (network == Network::any || !(ports || has(rss_types_of(network, Transport::any)))) {
        return 0;
    }
    // Each IBV_RX_HASH destination flag is the bit after its source flag.
    const auto ends_of = [](uint64_t source, bool source_only, bool destination_only) {
        return source_only == destination_only ? source * 3 : source_only ? source : source * 2;
    };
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

RssKey rss_key_from(const uint8_t* key, size_t length) {
    if (length != sizeof(RssKey) || key == nullptr) {
        throw Error(EINVAL, "the RSS key has %zu bytes; these cards take %zu",
                    key == nullptr ? 0 : length, sizeof(RssKey));
    }
    return load<RssKey>(key);
}

}  // namespace mlxq
