// The Rx ring of the verbs path. Only the primary process can follow its pointers.
#pragma once

#include <vector>

#include "base/verbs_handles.h"
#include "burst/common/cq_lock.h"
#include "ring.h"

namespace mlxq {

struct VerbsRxRing : RxRing {
    // The provider's functions are cached here, which saves two loads on each call.
    decltype(ibv_context_ops::poll_cq) poll_cq = nullptr;
    decltype(ibv_wq::post_recv) post_recv = nullptr;
    ibv_cq* cq = nullptr;  // It is an ibv_cq_ex if the queue can have marks or timestamps.
    ibv_wq* wq = nullptr;
    unsigned poll_batch = 0;
    CqLock lock;

    // The work completions from `next` up to `polled` wait for a burst.
    unsigned next = 0;
    unsigned polled = 0;
    std::vector<ibv_wc> completions;

    std::vector<ibv_recv_wr> requests;  // One for each WQE, linked in a circle.
    std::vector<ibv_sge> sges;

    void attach(ibv_cq* new_cq, ibv_wq* new_wq, unsigned batch) {
        cq = new_cq;
        wq = new_wq;
        poll_batch = batch;
        poll_cq = provider_function(cq->context->ops.poll_cq, "poll_cq");
        post_recv = provider_function(wq->post_recv, "post_recv");
        next = polled = 0;
        completions.resize(size());
        requests.resize(size());
        sges.resize(size() << log_segments);
        for (size_t index = 0; index < size(); ++index) {
            requests[index] = {.next = &requests[(index + 1) & mask],
                               .sg_list = &sges[index << log_segments],
                               .num_sge = 1 << log_segments};
        }
        segments = reinterpret_cast<uint8_t*>(sges.data());
    }
};

}  // namespace mlxq
