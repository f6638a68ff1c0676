#pragma once

#include "pipeline/headers.h"

namespace mlxq::sim {

using RssKey = std::array<uint8_t, 40>;

// The input is at most 36 bytes long.
uint32_t toeplitz(const RssKey& key, Bytes input);

struct Hash {
    uint32_t value = 0;
    uint8_t ip_version = 0;  // This and `transport` say which headers were hashed.
    Transport transport = Transport::none;
    bool has_spi = false;
};

struct Rss {
    RssKey key{};
    uint64_t fields = 0;  // IBV_RX_HASH_*
    // With IBV_RX_HASH_INNER, mlx4 hashes the outer headers of a frame that is not tunnelled, and
    // mlx5 does not hash it.
    bool inner_falls_back = false;
    // Each pair is hashed as (source | destination, source ^ destination), which is how Linux 6.15
    // describes this card's symmetric hash to ethtool.
    bool is_symmetric = false;

    Hash hash(Bytes frame, const Headers& headers) const;
};

}  // namespace mlxq::sim
