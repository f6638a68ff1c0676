// Every ordering between the host and the card. doc/hardware.md gives the source of each.
#pragma once

#include <rte_atomic.h>
#include <rte_byteorder.h>
#include <rte_ethdev.h>
#include <rte_io.h>

namespace mlxq {

inline void order_owner_before_completion() {
    rte_io_rmb();
}

// Reading completions, and invalidating compressed ones, before the card may write there again.
inline void order_completions_before_release() {
    rte_io_rmb();
    rte_io_wmb();
}

// What hands a descriptor over is the doorbell record or, for mlx4 sends, its first word.
inline void order_descriptor_before_handover() {
    rte_io_wmb();
}

inline void write_record(rte_be32_t* record, uint32_t value) {
    __atomic_store_n(record, rte_cpu_to_be_32(value), __ATOMIC_RELAXED);
}

// Follows the handover. A write-combining register could hold the write back without the flush.
template <typename Word>
void write_doorbell(void* doorbell, Word value, bool flush) {
    rte_wmb();
    *static_cast<volatile Word*>(doorbell) = value;
    if (flush) {
        rte_wmb();
    }
}

constexpr unsigned max_queues = 512;

// Each process maps the doorbell registers at its own addresses.
[[gnu::visibility("hidden")]] inline void* send_doorbells[RTE_MAX_ETHPORTS][max_queues];

}  // namespace mlxq
