// The functions of a burst path, and how one is picked.
#pragma once

#include "host/family.h"
#include "rx_ring.h"
#include "tx_ring.h"

namespace mlxq {

enum class Path : uint8_t { direct, verbs };
enum class SendStyle : uint8_t { single, multi_packet, multi_packet_inlined };

// Plain data, from which each process picks its own functions.
struct BurstChoice {
    Family family = Family::mlx5;
    Path path = Path::direct;
    SendStyle send_style = SendStyle::single;
    uint8_t cqe_size = 64;
    bool vectors = false;
};

struct Bursts {
    const char* mode;
    const char* variant;

    eth_rx_burst_t receive;
    bool (*post_first)(RxRing&);  // Gives the card a new ring's buffers. False if that failed it.
    unsigned (*count_waiting)(RxRing&);  // Any thread may call this one,

    eth_tx_burst_t transmit;
    bool (*reap)(TxRing&);
    bool (*signal_tail)(TxRing&);
    unsigned (*count_in_flight)(TxRing&);  // and this one.

    void (*discard_completions)(Ring&);

    // After an error, what follows in the completion queue is no frame.
    unsigned frames_waiting(RxRing& ring) const {
        return ring.state == State::running ? count_waiting(ring) : 0;
    }
};

// Whether this CPU, and EAL's limit on SIMD, allow the vector variant.
bool vectors_allowed();

Bursts pick_bursts(const BurstChoice& choice);

// For rte_eth_tx_done_cleanup. Frees up to `limit` packets, or all if it is 0, and says how many.
unsigned clean_up(const Bursts& bursts, TxRing& ring, unsigned limit);

Bursts portable_bursts(const BurstChoice& choice);
Bursts avx2_bursts(const BurstChoice& choice);

}  // namespace mlxq
