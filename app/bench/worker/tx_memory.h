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
    // Both drivers of a timing get the same, as EAL has no room for two. Null if there is none.
    static std::shared_ptr<TxMemory> of(const Workload& workload);

    explicit TxMemory(const Workload& workload);

    // Returns the packet with its frame in the next place.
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
