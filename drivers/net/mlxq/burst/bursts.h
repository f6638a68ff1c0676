// The way into the bursts. A port picks its Rx functions and its Tx functions apart.
//
//   rx/, tx/   direct.h, verbs.h or striding.h is the burst; the rest hold rings and formats
//   isa/       one header of primitives for each instruction set
//   common/    what Rx and Tx share: CQs, data segments, lkeys, barriers and counters
#pragma once

#include <optional>
#include <string>

#include "rx/ring.h"
#include "tx/ring.h"

namespace mlxq {

enum class RingFormat : uint8_t { verbs, mlx4, mlx5 };
enum class Isa : uint8_t { portable, avx2, neon };
enum class SendStyle : uint8_t { single, multi_packet, multi_packet_inlined };

// The widest that this CPU and EAL's limit on SIMD allow.
Isa best_isa();

struct RxBursts {
    eth_rx_burst_t receive;
    void (*fill_first)(RxRing&, std::optional<uint32_t> pool_lkey);
    bool (*post_first)(RxRing&);         // Returns false if that failed the queue.
    unsigned (*count_waiting)(RxRing&);  // Any thread may call this one.
    void (*discard_cqes)(RxRing&);       // This follows a reset of the queue.

    // A failed queue reports 0, because the CQEs after an error only flush its WQEs.
    unsigned frames_waiting(RxRing& ring) const {
        return ring.state == State::running ? count_waiting(ring) : 0;
    }
};

struct TxBursts {
    eth_tx_burst_t transmit;
    bool (*reap)(TxRing&);                 // Returns false if the queue has failed.
    bool (*signal_tail)(TxRing&);          // Returns whether a CQE will now cover every packet.
    unsigned (*count_in_flight)(TxRing&);  // Any thread may call this one.
    void (*discard_cqes)(TxRing&);         // This follows a reset of the queue.

    // rte_eth_tx_done_cleanup: frees up to `limit` packets, or all if it is 0, and says how many.
    unsigned clean_up(TxRing& ring, unsigned limit) const;
};

// A choice is plain data, because each process has the functions at its own addresses.
struct BurstChoice {
    RingFormat format = RingFormat::verbs;
    Isa isa = Isa::portable;
    uint8_t cqe_size = 64;

    const char* isa_name() const;
    std::string mode() const;  // Such as "direct mlx5 avx2".
};

struct RxChoice : BurstChoice {
    bool is_striding = false;

    const RxBursts& bursts() const;
    std::string mode() const { return BurstChoice::mode() + (is_striding ? " striding" : ""); }
};

struct TxChoice : BurstChoice {
    SendStyle send_style = SendStyle::single;

    const TxBursts& bursts() const;
};

// rx/table.cpp and tx/table.cpp define these, once for each instruction set.
template <Isa>
const RxBursts& bursts_in(const RxChoice& choice);
template <Isa>
const TxBursts& bursts_in(const TxChoice& choice);

}  // namespace mlxq
