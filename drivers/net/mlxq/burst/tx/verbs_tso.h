// libmlx5 misplaces the data segments of a TSO WQE whose inlined header crosses the end of the ring
// (set_tso_eth_seg, in every release that has TSO). The card would then send what an older WQE
// pointed at. Verbs has no no-op to skip those WQEBBs with, so the driver fills them with the
// packet's first segments, which it cuts itself.
#pragma once

#include <infiniband/verbs.h>

#include "ring.h"

namespace mlxq {

struct TsoAtRingEnd {
    // Before the header come the control segment and 14 bytes of the Ethernet segment.
    static constexpr unsigned header_offset = 30;
    static constexpr unsigned max_segments = (header_offset + max_tso_header - 1) / wqebb_size;
    static constexpr unsigned scratch_bytes = max_segments * max_tso_header;

    // Whether a header could cross the end, if it were posted after this many other requests.
    bool could_cross(unsigned header, unsigned requests_before) const {
        constexpr unsigned longest_wqe = 1024;
        return requests_before * longest_wqe + header_offset + header >
               wqebbs_until_end() * wqebb_size;
    }

    // Posts segments until the header of the rest fits, and leaves that rest in `request`. The SGE
    // before the request's first must be free. Returns false if the packet cannot be sent. The SQ
    // has room for `max_segments` more requests than the ring uses, so no post here finds it full.
    [[gnu::cold]] bool post_first_segments(ibv_qp* qp, const rte_mbuf& packet,
                                           ibv_send_wr& request) const;

    unsigned wqebbs_until_end() const {
        return wqebbs - (load_be32(doorbell_record) & (wqebbs - 1));
    }

    const rte_be32_t* doorbell_record = nullptr;  // The provider's, which is only read.
    unsigned wqebbs = 0;
    uint8_t* scratch = nullptr;  // Registered memory for the segments' headers.
    uint32_t scratch_lkey = 0;
};

}  // namespace mlxq
