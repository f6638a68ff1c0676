// Every ordering between the host and the card. doc/hardware.md gives the source of each.
#pragma once

#include <rte_atomic.h>
#include <rte_byteorder.h>
#include <rte_ethdev.h>
#include <rte_io.h>

#include "base/limits.h"

namespace mlxq {

// The rest of a CQE is valid only once its owner bit has been seen.
inline void order_owner_before_cqe() {
    rte_io_rmb();
}

// The host must finish reading CQEs, and invalidating compressed ones, before the card reuses them.
inline void order_cqes_before_release() {
    rte_io_rmb();
    rte_io_wmb();
}

// A WQE must be whole before it is handed over: by the doorbell record or, for an mlx4 send, by the
// owner bit in its first word.
inline void order_wqe_before_handover() {
    rte_io_wmb();
}

// A doorbell record is a big-endian index in host memory, which the card reads by DMA.
inline void write_doorbell_record(rte_be32_t* record, uint32_t value) {
    __atomic_store_n(record, rte_cpu_to_be_32(value), __ATOMIC_RELAXED);
}

// Writes a doorbell register in the card's UAR page, after the handover. Without the flush, a
// write-combining mapping could hold the write back.
template <typename Word>
void write_doorbell(void* doorbell, Word value, bool flush) {
    rte_wmb();
    *static_cast<volatile Word*>(doorbell) = value;
    if (flush) {
        rte_wmb();
    }
}

// Each process maps the doorbell registers at its own addresses.
[[gnu::visibility("hidden")]] inline void* send_doorbells[RTE_MAX_ETHPORTS][max_queues];

}  // namespace mlxq
