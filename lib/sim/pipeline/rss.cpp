#include "pipeline/rss.h"

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <bit>
#include <utility>

namespace mlxq::sim {

uint32_t toeplitz(const RssKey& key, Bytes input) {
    uint32_t hash = 0;
    uint64_t window = load_be32(key.data());
    for (size_t at = 0; at < input.size(); ++at) {
        window = window << 8 | key[at + 4];
        for (unsigned bits = input[at]; bits != 0; bits &= bits - 1) {
            hash ^= window >> (std::countr_zero(bits) + 1);
        }
    }
    return hash;
}

Hash Rss::hash(Bytes frame, const Headers& headers) const {
    const bool inner = (fields & IBV_RX_HASH_INNER) != 0;
    const Layer& layer = !inner             ? headers.outer
                         : inner_falls_back ? headers.innermost()
                                            : headers.inner;
    if (layer.ip_version == 0) {
        return {};
    }
    std::array<uint8_t, 36> input{};
    size_t size = 0;
    // Adds a source field and the destination field that follows it, each if it is selected. A
    // destination's IBV_RX_HASH_* flag is the bit above its source's.
    const auto take_pair = [&](uint64_t source_flag, uint32_t offset, uint32_t length) {
        const size_t before = size;
        for (unsigned side = 0; side < 2; ++side) {
            if ((fields & source_flag << side) != 0) {
                std::memcpy(&input[size], &frame[offset + side * length], length);
                size += length;
            }
        }
        for (size_t at = before; is_symmetric && at + length < size; ++at) {
            uint8_t& destination = input.at(at + length);
            const uint8_t source = std::exchange(input.at(at), input.at(at) | destination);
            destination ^= source;
        }
        return size != before;
    };

    const uint64_t any_address =
        IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
    Hash result;
    if (take_pair(layer.ip_version == 4 ? IBV_RX_HASH_SRC_IPV4 : IBV_RX_HASH_SRC_IPV6,
                  layer.addresses(), layer.address_size())) {
        result.ip_version = layer.ip_version;
    } else if ((fields & any_address) != 0) {
        return {};
    }
    const bool is_tcp = layer.transport == Transport::tcp;
    if (layer.whole_transport() &&
        take_pair(is_tcp ? IBV_RX_HASH_SRC_PORT_TCP : IBV_RX_HASH_SRC_PORT_UDP, layer.l4, 2)) {
        result.transport = layer.transport;
    }
    if ((fields & IBV_RX_HASH_IPSEC_SPI) != 0 && !layer.is_fragment &&
        layer.carries(IPPROTO_ESP, 8)) {
        std::memcpy(&input[size], &frame[layer.l4], sizeof(uint32_t));
        size += sizeof(uint32_t);
        result.has_spi = true;
    }
    result.value = toeplitz(key, Bytes(input).first(size));
    return result;
}

}  // namespace mlxq::sim
