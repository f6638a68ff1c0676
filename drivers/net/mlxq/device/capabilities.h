#pragma once

#include <cstdint>

namespace mlxq {

struct Bounds {
    unsigned least;
    unsigned most;
};

// What a port can do on its path. The back end fills this in, and all other code asks it and not
// which family the card is of. It is plain data, which every process reads.
struct Capabilities {
    char family[16];
    char firmware[64];
    bool is_direct;
    bool is_vf;

    uint64_t rx_offloads;
    uint64_t tx_offloads;
    uint64_t rss_types;
    // Sets of tunnels, as in TxRing: those that Tx offloads reach into, and those of them that take
    // the software parser.
    uint16_t tx_tunnels;
    uint16_t parser_tunnels;

    unsigned max_rx_queues;
    unsigned max_rx_descriptors;
    unsigned max_tx_descriptors;
    unsigned max_multi_seg_packets;  // On verbs: in one SQ, if each may have `max_tx_segments`.
    unsigned max_rx_segments;
    unsigned max_tx_segments;  // This leaves room in the longest WQE for the longest TSO header.
    unsigned max_tso_payload;
    unsigned max_mtu;
    unsigned reta_size;
    unsigned flow_priorities;
    unsigned default_tx_signal;
    unsigned default_closing_signal = UINT32_MAX;  // See DirectTxRing::closing_signal.

    // Of a striding RQ's buffer. They are 0 if the card has none.
    Bounds log_stride_size;
    Bounds log_stride_count;

    bool steers;
    bool marks_packets;
    bool counts_flows;
    bool hashes_inner;
    bool has_receive_modes;  // Promiscuous and all-multicast.
    bool masks_addresses;    // A rule can match part of a MAC address.
    bool counts_missed;
    bool strips_vlan;
    bool parses_tunnels;
    bool pads_writes;
    bool inlines_headers;  // If not, a Tx queue needs scratch memory for them.
    bool relaxed_ordering;

    // Promiscuous and all-multicast rules take only what the kernel's own rules leave.
    bool modes_yield_to_kernel;
    // RSS has a rule for each packet type and one for the rest, and not one rule for all.
    bool has_rule_for_unhashed;
    // The card's stock driver starts with mbufs too short for the MTU, with an RSS key of any
    // length and in a loopback mode that it lacks. Programs that were written for it may rely on
    // that.
    bool is_lenient;
};

}  // namespace mlxq
