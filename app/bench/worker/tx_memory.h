#pragma once

#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <memory>
#include <vector>

#include "harness/ethdev.h"
#include "protocol.h"

namespace mlxq::bench {

// The pools, or the block of EAL's heap, that a workload sends from.
class TxMemory {
public:
    // The two drivers of a timing share one, as EAL has no room for two. Returns null if the
    // workload needs none.
    static std::shared_ptr<TxMemory> of(const Workload& workload);

    explicit TxMemory(const Workload& workload);

    // Copies the packet's frame to the next pool or the next part of the block, and returns the
    // packet to send.
    rte_mbuf* move(rte_mbuf* packet);

private:
    harness::Pool make_pool(unsigned index);

    size_t size_;
    std::unique_ptr<void, decltype(&rte_free)> block_;
    std::vector<harness::Pool> pools_;
    rte_mbuf_ext_shared_info attached_{};
    size_t moved_ = 0;
};

}  // namespace mlxq::bench
