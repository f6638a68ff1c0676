// RSS: how the packets of one match are spread over queues.
#pragma once

#include <array>
#include <vector>

#include "device/capabilities.h"
#include "match.h"

namespace mlxq {

using RssKey = std::array<uint8_t, 40>;

// That of DPDK's own drivers for these cards, so that flows keep their queues.
constexpr RssKey default_rss_key{0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2,
                                 0x83, 0x19, 0xdb, 0x1a, 0x3e, 0x94, 0x6b, 0x9e, 0x38, 0xd9,
                                 0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7, 0xd9, 0x56,
                                 0x3d, 0x59, 0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a};

struct Spread {
    std::vector<uint16_t> queues{0};  // Repeated to fill the card's table.
    uint64_t types = 0;               // What is not hashed goes to the first queue.
    RssKey key = default_rss_key;

    bool operator==(const Spread&) const = default;
};

// Throws if the key is not one that the cards take.
RssKey rss_key_from(const uint8_t* key, size_t length);

// Throws, with the reason, if the card cannot spread so.
void check_spread(const Spread& spread, const Capabilities& can);

struct HashedMatch {
    Match match;
    uint64_t fields;  // IBV_RX_HASH flags.
    unsigned rank;    // Among the matches of one spread, from 0 for the first to be tried.
};

constexpr unsigned ranks = 3;

// An mlx5 rule hashes one kind of packet, so each kind that `match` admits needs its own.
std::vector<HashedMatch> split_by_hash(const Match& match, uint64_t types, Family family);

}  // namespace mlxq
