#pragma once

#include "pipeline/headers.h"

namespace mlxq::sim {

using RssKey = std::array<uint8_t, 40>;

// The input is at most 36 bytes long.
uint32_t toeplitz(const RssKey& key, Bytes input);

struct Hash {
    uint32_t value = 0;
    uint8_t ip_version = 0;  // These two say what went into it.
    Transport transport = Transport::none;
};

struct Rss {
    RssKey key{};
    uint64_t fields = 0;  // IBV_RX_HASH_*
    // What IBV_RX_HASH_INNER does to a frame that is no tunnel: mlx4 hashes it, mlx5 does not.
    bool inner_falls_back = false;

    Hash hash(Bytes frame, const Headers& headers) const;
};

}  // namespace mlxq::sim
