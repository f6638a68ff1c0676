// DPDK 22.11 declares this header's function without C linkage.
extern "C" {
#include <rte_vect.h>
}

#include "bursts.h"

#include <rte_cpuflags.h>
#include <rte_cycles.h>

namespace mlxq {
namespace {

template <typename Choice>
const auto& bursts_of(const Choice& choice) {
#ifdef RTE_ARCH_X86
    if (choice.isa == Isa::avx2) {
        return bursts_in<Isa::avx2>(choice);
    }
#elif defined(RTE_ARCH_ARM64)
    if (choice.isa == Isa::neon) {
        return bursts_in<Isa::neon>(choice);
    }
#endif
    return bursts_in<Isa::portable>(choice);
}

}  // namespace

Isa best_isa() {
#ifdef RTE_ARCH_X86
    if (rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256 &&
        rte_cpu_get_flag_enabled(RTE_CPUFLAG_AVX2) == 1 &&
        rte_cpu_get_flag_enabled(RTE_CPUFLAG_MOVBE) == 1) {
        return Isa::avx2;
    }
#elif defined(RTE_ARCH_ARM64)
    if (rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_128) {
        return Isa::neon;
    }
#endif
    return Isa::portable;
}

const char* BurstChoice::isa_name() const {
    return std::array{"portable", "avx2", "neon"}[static_cast<size_t>(isa)];
}

std::string BurstChoice::mode() const {
    constexpr std::array formats{"verbs ", "direct mlx4 ", "direct mlx5 "};
    return std::string(formats[static_cast<size_t>(format)]) + isa_name();
}

const RxBursts& RxChoice::bursts() const {
    return bursts_of(*this);
}

const TxBursts& TxChoice::bursts() const {
    return bursts_of(*this);
}

unsigned TxBursts::clean_up(TxRing& ring, unsigned limit) const {
    if (!ring.is_usable() || !reap(ring)) {
        return 0;
    }
    limit = limit == 0 ? ring.size() : limit;
    if (ring.completed - ring.tail < limit && signal_tail(ring)) {
        // An idle card answers within microseconds, which saves the caller a second call.
        const uint64_t deadline = rte_rdtsc() + rte_get_tsc_hz() / 10'000;
        while (reap(ring) && ring.completed != ring.head && rte_rdtsc() < deadline) {
            rte_pause();
        }
    }
    const unsigned count = std::min(limit, ring.completed - ring.tail);
    ring.free_packets(count);
    return count;
}

}  // namespace mlxq
