// The Tx rings of the direct paths.
#pragma once

#include "burst/common/cq.h"
#include "ring.h"

namespace mlxq {

constexpr unsigned max_wqe_size = 1024;

// A place in a send queue, or a distance there.
struct SendPosition {
    uint32_t packets = 0;
    uint32_t wqebbs = 0;
};

enum class Outcome : uint8_t {
    posted,
    inlined,  // Posted, and copied whole: the card will not read the mbufs.
    ring_full,
    unsendable,
};

// What became of a run of packets.
struct Posted {
    uint32_t packets = 0;
    Outcome outcome = Outcome::posted;
};

// A WQE takes one or more WQEBBs, so the SQ has indices of its own beside those of the mbufs.
struct DirectTxRing : TxRing {
    Cq cq;
    uint8_t* wqebbs = nullptr;
    uint32_t wqebb_mask = 0;
    uint32_t usable_wqebbs = 0;
    uint32_t wqebb_tail = 0;
    uint32_t wqebb_completed = 0;
    uint32_t wqebb_signalled = 0;
    uint32_t wqebb_head = 0;
    uint8_t* last_wqe = nullptr;
    uint32_t qp_number = 0;
    uint32_t free_threshold = 0;  // A burst frees mbufs once this many have completed.

    // A burst that would leave this many packets unsignalled signals its last WQE.
    uint32_t closing_signal = UINT32_MAX;

    // CQEs come in the order in which they were requested. So each slot of the CQ has an entry
    // here, with the position just past the WQE that its CQE will complete.
    uint32_t requested_cqes = 0;
    SendPosition* cqe_positions = nullptr;

    // A secondary process maps the doorbell register from these, in the device's command file.
    off_t doorbell_page = 0;
    uint32_t doorbell_offset = 0;

    // A WQE that cannot be written in place is put together here.
    alignas(wqebb_size) uint8_t staging[max_wqe_size];

    unsigned free_wqebbs() const { return usable_wqebbs - (wqebb_head - wqebb_tail); }
    unsigned wqebbs_until_end() const { return wqebb_mask + 1 - (wqebb_head & wqebb_mask); }
    uint8_t* wqebb(uint32_t at) const { return wqebbs + size_t{at & wqebb_mask} * wqebb_size; }

    // A queue that is new, or has been reset, starts at WQEBB 0.
    void rewind() {
        wqebb_tail = wqebb_completed = wqebb_signalled = wqebb_head = 0;
        requested_cqes = cq.index;
    }
};

struct Mlx4TxRing : DirectTxRing {
    uint32_t held_word = 0;  // The first word of `last_wqe`, until it is handed over.
    bool holds_word = false;
    bool repeat_destination = false;  // With SR-IOV, the embedded switch reads the MAC in the WQE.
};

struct Mlx5TxRing : DirectTxRing {
    rte_be32_t* doorbell_record = nullptr;
    uint16_t inline_min = 0;    // This much of every frame is inlined.
    uint16_t inline_send = 0;   // Frames up to this long are inlined whole in a WQE of their own,
    uint16_t inline_multi = 0;  // and those up to this long in a multi-packet WQE.
    bool flush_doorbell = false;
    uint64_t parser_hints = 0;  // For the run that is being posted. See software_parser.h.
};

}  // namespace mlxq
