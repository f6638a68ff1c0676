// The Tx ring of the verbs path. Only the primary process can follow its pointers.
#pragma once

#include <vector>

#include "base/verbs_handles.h"
#include "burst/common/cq_lock.h"
#include "ring.h"
#include "verbs_tso.h"

namespace mlxq {

constexpr unsigned longest_chain = 256;

struct VerbsTxRing : TxRing {
    // The provider's functions are cached here, which saves two loads on each call.
    decltype(ibv_context_ops::poll_cq) poll_cq = nullptr;
    decltype(ibv_context_ops::post_send) post_send = nullptr;
    ibv_cq* cq = nullptr;
    ibv_qp* qp = nullptr;
    unsigned capacity = 0;  // How many packets the provider's SQ is sure to hold.
    CqLock lock;

    // Between bursts each work request is in its template state, which `restore` describes. A plain
    // packet then needs only its SGE and its wr_id written.
    std::vector<ibv_send_wr> requests;
    std::vector<ibv_sge> sges;
    std::vector<uint16_t>
        altered;  // The requests that this burst changed, to restore after posting.

    // These serve the requests of packets that are not plain.
    std::vector<ibv_sge> gather_lists;
    std::vector<uint8_t> tso_headers;
    TsoAtRingEnd ring_end;

    // A request has one more SGE than a packet has segments, for a header in scratch memory.
    unsigned max_sges() const { return max_segments + 1; }

    // The template is an unsignalled send of one SGE, linked to the next request.
    void restore(size_t index) {
        ibv_send_wr& request = requests[index];
        request.next = &request + 1;
        request.sg_list = &sges[index];
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        request.send_flags = 0;
    }

    ibv_send_wr& alter(unsigned index) {
        altered.push_back(index);
        return requests[index];
    }

    void attach(ibv_qp* new_qp) {
        qp = new_qp;
        cq = qp->send_cq;
        poll_cq = provider_function(qp->context->ops.poll_cq, "poll_cq");
        post_send = provider_function(qp->context->ops.post_send, "post_send");
        const size_t count = std::min(size(), longest_chain);
        requests.resize(count);
        sges.resize(count);
        gather_lists.resize(count * max_sges());
        tso_headers.resize((flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0 ? count * max_tso_header : 0);
        // A burst never allocates. It alters a request at most for its offloads and for a signal,
        // and one more to end the chain.
        altered.reserve(2 * count + 1);
        for (size_t index = 0; index < count; ++index) {
            restore(index);
        }
    }
};

}  // namespace mlxq
