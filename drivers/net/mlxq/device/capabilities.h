#pragma once

#include <infiniband/verbs.h>

#include "burst/bursts.h"
#include "host/models.h"

namespace mlxq {

// What a port can do on its path. Plain data.
struct Capabilities {
    Family family;
    Path path;
    bool is_vf;
    bool has_vfs;
    bool needs_inlined_header;

    uint64_t rx_offloads;
    uint64_t tx_offloads;
    uint64_t rss_types;

    unsigned max_rx_queues;
    unsigned max_tx_queues;
    unsigned max_rx_descriptors;
    unsigned max_tx_descriptors;
    unsigned max_rx_segments;
    unsigned max_tx_segments;
    unsigned max_tso_payload;
    unsigned max_mtu;
    unsigned reta_size;

    bool steers;
    bool card_strips_vlan;
    bool parses_tunnels;
    bool pads_writes;
    bool compresses;
    bool compresses_long_entries;
    bool sends_multi_packet;

    char firmware[64];

    bool is_mlx4() const { return family == Family::mlx4; }
    bool is_direct() const { return path == Path::direct; }
};

Capabilities query_capabilities(ibv_context* context, const Model& model, Path path);

}  // namespace mlxq
