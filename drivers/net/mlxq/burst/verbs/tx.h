// The verbs path's send side. Only the primary process has it.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "burst/tx_ring.h"
#include "cq_lock.h"
#include "tso_at_ring_end.h"

namespace mlxq {

constexpr unsigned longest_chain = 256;

struct alignas(RTE_CACHE_LINE_SIZE) VerbsTx {
    VerbsTx(const TxRing& ring, ibv_qp* qp, unsigned capacity, unsigned max_buffers);

    void restore(size_t index) {
        ibv_send_wr& request = requests[index];
        request.next = &request + 1;
        request.sg_list = &buffers[index];
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        request.send_flags = 0;
    }

    decltype(ibv_context_ops::poll_cq) poll_cq;
    decltype(ibv_context_ops::post_send) post_send;
    ibv_cq* cq;
    ibv_qp* qp;
    unsigned capacity;     // The packets that the provider's ring is sure to hold.
    unsigned max_buffers;  // Of one request.
    CqLock lock;

    // Between calls each request is linked to the next, and is an unsignalled send of its buffer.
    std::vector<ibv_send_wr> requests;
    std::vector<ibv_sge> buffers;
    std::vector<uint16_t> altered;  // The requests that are otherwise now.

    // For the requests of packets that are not plain.
    std::vector<ibv_sge> gather_lists;
    std::vector<uint8_t> tso_headers;
    TsoAtRingEnd ring_end;
};

}  // namespace mlxq
