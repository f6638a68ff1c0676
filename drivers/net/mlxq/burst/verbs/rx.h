// The verbs path's receive side. Only the primary process has it.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "burst/rx_ring.h"
#include "cq_lock.h"

namespace mlxq {

struct alignas(RTE_CACHE_LINE_SIZE) VerbsRx {
    // Points `ring.units` at its buffers. `extended` is `cq`, if that can give tags or timestamps.
    VerbsRx(RxRing& ring, ibv_cq* cq, ibv_cq_ex* extended, ibv_wq* wq, unsigned poll_batch);

    decltype(ibv_context_ops::poll_cq) poll_cq;
    decltype(ibv_wq::post_recv) post_recv;
    ibv_cq* cq;
    ibv_cq_ex* extended;
    ibv_wq* wq;
    unsigned poll_batch;
    CqLock lock;

    // Completions from `next` up to `fetched` wait for a burst.
    unsigned next = 0;
    unsigned fetched = 0;
    std::vector<ibv_wc> completions;
    std::vector<ibv_recv_wr> requests;  // One for each descriptor, linked in a circle.
    std::vector<ibv_sge> buffers;
};

}  // namespace mlxq
