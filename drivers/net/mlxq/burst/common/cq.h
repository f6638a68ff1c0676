// A completion queue as the direct paths read it, over the CQE format `Cqe` of either family.
//
// The card flips each CQE's owner bit on every lap of the ring, so a CQE is new if that bit matches
// the lap of the consumer index. The CQ's doorbell record tells the card which CQEs it may reuse.
#pragma once

#include "barriers.h"
#include "base/bytes.h"

namespace mlxq {

enum class CqeStatus {
    none,        // The card has not written it yet.
    done,        // One packet was received, or one signalled WQE was sent.
    compressed,  // The title of a compressed session.
    too_long,    // One frame did not fit its WQE. The queue carries on.
    failure,     // The queue is in the error state.
};

struct Cq {
    uint8_t* cqes = nullptr;
    rte_be32_t* doorbell_record = nullptr;
    uint32_t mask = 0;
    uint32_t log_size = 0;
    uint32_t index = 0;  // The consumer index.

    // Where the ring's stride is longer than the format, the CQE lies at the end of its slot.
    template <typename Cqe>
    uint8_t* cqe(uint32_t at) const {
        return cqes + size_t{at & mask} * Cqe::stride + (Cqe::stride - Cqe::size);
    }

    // Unless the answer is `none`, the CQE may then be read.
    template <typename Cqe>
    CqeStatus status(uint32_t at) const {
        const uint8_t* entry = cqe<Cqe>(at);
        const uint8_t op_own = __atomic_load_n(entry + Cqe::size - 1, __ATOMIC_RELAXED);
        if (!Cqe::is_written(op_own, at >> log_size)) {
            return CqeStatus::none;
        }
        order_owner_before_cqe();
        return Cqe::status(entry, op_own);
    }

    unsigned until_end() const { return mask + 1 - (index & mask); }

    // Gives the CQEs before `index` back to the card.
    void release() const {
        order_cqes_before_release();
        write_doorbell_record(doorbell_record, index & 0xffffff);
    }
};

}  // namespace mlxq
