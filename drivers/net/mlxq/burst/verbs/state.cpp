#include "error.h"
#include "rx.h"
#include "tx.h"

namespace mlxq {
namespace {

template <typename Function>
void require(Function* function, const char* name) {
    if (function == nullptr) {
        throw Error(ENOTSUP, "the rdma-core provider has no %s; use path=direct, or upgrade it",
                    name);
    }
}

}  // namespace

VerbsRx::VerbsRx(RxRing& ring, ibv_cq* cq, ibv_cq_ex* extended, ibv_wq* wq, unsigned poll_batch)
    : poll_cq(cq->context->ops.poll_cq),
      post_recv(wq->post_recv),
      cq(cq),
      extended(extended),
      wq(wq),
      poll_batch(poll_batch),
      completions(ring.size()),
      requests(ring.size()),
      buffers(ring.size() << ring.log_segments) {
    require(poll_cq, "poll_cq");
    require(post_recv, "post_recv");
    for (size_t index = 0; index < requests.size(); ++index) {
        requests[index].next = &requests[(index + 1) & ring.mask];
        requests[index].sg_list = &buffers[index << ring.log_segments];
        requests[index].num_sge = 1 << ring.log_segments;
    }
    ring.units = reinterpret_cast<uint8_t*>(buffers.data());
}

VerbsTx::VerbsTx(const TxRing& ring, ibv_qp* qp, unsigned capacity, unsigned max_buffers)
    : poll_cq(qp->context->ops.poll_cq),
      post_send(qp->context->ops.post_send),
      cq(qp->send_cq),
      qp(qp),
      capacity(capacity),
      max_buffers(max_buffers),
      requests(std::min(ring.size(), longest_chain)),
      buffers(requests.size()),
      gather_lists(requests.size() * max_buffers),
      tso_headers((ring.flag_mask & RTE_MBUF_F_TX_TCP_SEG) != 0 ? requests.size() * max_tso_header
                                                                : 0) {
    require(poll_cq, "poll_cq");
    require(post_send, "post_send");
    // Each is altered at most for its offloads and for a signal, and one for being last.
    altered.reserve(2 * requests.size() + 1);
    for (size_t index = 0; index < requests.size(); ++index) {
        restore(index);
    }
}

}  // namespace mlxq
