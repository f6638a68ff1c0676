// DPDK 22.11 declares this header's function without C linkage.
extern "C" {
#include <rte_vect.h>
}

#include "bursts.h"

#include <rte_cpuflags.h>
#include <rte_cycles.h>

namespace mlxq {

bool vectors_allowed() {
#ifdef RTE_ARCH_X86
    return rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256 &&
           rte_cpu_get_flag_enabled(RTE_CPUFLAG_AVX2) == 1 &&
           rte_cpu_get_flag_enabled(RTE_CPUFLAG_MOVBE) == 1;
#else
    return false;
#endif
}

Bursts pick_bursts(const BurstChoice& choice) {
#ifdef RTE_ARCH_X86
    if (choice.vectors) {
        return avx2_bursts(choice);
    }
#endif
    return portable_bursts(choice);
}

unsigned clean_up(const Bursts& bursts, TxRing& ring, unsigned limit) {
    if (!ring.is_usable() || !bursts.reap(ring)) {
        return 0;
    }
    limit = limit == 0 ? ring.size() : limit;
    if (ring.completed.packets - ring.tail < limit && bursts.signal_tail(ring)) {
        // An idle card answers within microseconds, which saves the caller a second call.
        const uint64_t deadline = rte_rdtsc() + rte_get_tsc_hz() / 10'000;
        while (bursts.reap(ring) && ring.completed.packets != ring.head && rte_rdtsc() < deadline) {
            rte_pause();
        }
    }
    const unsigned count = std::min(limit, ring.completed.packets - ring.tail);
    ring.free_packets(count);
    return count;
}

}  // namespace mlxq
