#include "rx.h"

#include <rte_prefetch.h>

#include <utility>

#include "burst/rx_extras.h"
#include "burst/rx_refill.h"
#include "error.h"

namespace mlxq {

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
    if (poll_cq == nullptr || post_recv == nullptr) {
        throw Error(ENOTSUP, "the rdma-core provider has no %s; use path=direct, or upgrade it",
                    poll_cq == nullptr ? "poll_cq" : "post_recv");
    }
    for (size_t index = 0; index < requests.size(); ++index) {
        requests[index].next = &requests[(index + 1) & ring.mask];
        requests[index].sg_list = &buffers[index << ring.log_segments];
        requests[index].num_sge = 1 << ring.log_segments;
    }
    ring.units = reinterpret_cast<uint8_t*>(buffers.data());
}

namespace verbs {
namespace {

// In wc_flags: the completion's imm_data is a flow tag, and its wr_id a timestamp.
constexpr unsigned has_extras = 1U << 30;

// poll_cq gives neither of those.
[[gnu::noinline]] int poll_extended(ibv_cq_ex* cq, uint8_t extras, int limit, ibv_wc* into) {
    ibv_poll_cq_attr attributes{};
    if (const int result = ibv_start_poll(cq, &attributes); result != 0) {
        return result == ENOENT ? 0 : -result;
    }
    int count = 0;
    do {
        ibv_wc& completion = into[count++];
        completion.status = cq->status;
        if (cq->status != IBV_WC_SUCCESS) {
            completion.vendor_err = ibv_wc_read_vendor_err(cq);
            continue;
        }
        completion.byte_len = ibv_wc_read_byte_len(cq);
        completion.wc_flags = has_extras;
        completion.imm_data = (extras & extra::mark) != 0 ? ibv_wc_read_flow_tag(cq) : 0;
        completion.wr_id = (extras & extra::timestamp) != 0 ? ibv_wc_read_completion_ts(cq) : 0;
    } while (count < limit && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return count;
}

// Returns whether the queue may hold more.
MLXQ_INLINE bool fetch(RxRing& ring, unsigned wanted) {
    VerbsRx& path = *ring.verbs;
    const int limit = std::min({wanted, path.poll_batch, ring.size() - path.fetched});
    ibv_wc* into = path.completions.data() + path.fetched;
    const uint8_t extras = ring.extras.get();
    const int count = (extras & (extra::mark | extra::timestamp)) == 0
                          ? path.poll_cq(path.cq, limit, into)
                          : poll_extended(path.extended, extras, limit, into);
    if (count < 0) [[unlikely]] {
        ring.fail("poll error", -count, 0);
        return false;
    }
    path.fetched += count;
    ring.counters(Count::completions).add(count);
    return count == limit;
}

[[gnu::noinline]] void add_extras(RxRing& ring, const ibv_wc* completions, rte_mbuf** packets,
                                  unsigned count) {
    for (unsigned index = 0; index < count; ++index) {
        if ((completions[index].wc_flags & has_extras) != 0) {
            set_mark(*packets[index], completions[index].imm_data);
            if ((ring.extras.get() & extra::timestamp) != 0) {
                set_timestamp(ring, *packets[index], completions[index].wr_id);
            }
        }
    }
    shape_packets(ring, packets, count);
}

// Takes fetched completions up to the first error.
MLXQ_INLINE unsigned take_packets(RxRing& ring, rte_mbuf** packets, unsigned wanted,
                                  uint64_t& bytes) {
    VerbsRx& path = *ring.verbs;
    const ibv_wc* completions = path.completions.data() + path.next;
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    const FreshFields fresh = ring.fresh;
    const size_t limit = std::min({wanted, path.fetched - path.next, ring.until_end(ring.tail)});
    size_t count = 0;
#pragma GCC unroll 4
    for (; count < limit; ++count) {
        if (completions[count].status != IBV_WC_SUCCESS) [[unlikely]] {
            break;
        }
        rte_mbuf* mbuf = packets[count] = mbufs[count];
        const uint64_t length = completions[count].byte_len;
        store(&mbuf->rearm_data, fresh);
        store(&mbuf->packet_type, length << 32);  // An unknown type, and pkt_len.
        store(&mbuf->data_len, length);           // With no VLAN tag or hash.
        bytes += length;
    }
    if (ring.extras.get() != 0) [[unlikely]] {
        add_extras(ring, completions, packets, count);
    }
    path.next += count;
    ring.tail += count;
    return count;
}

// Returns whether the queue carries on.
[[gnu::cold]] bool take_error(RxRing& ring) {
    const ibv_wc& completion = ring.verbs->completions[ring.verbs->next++];
    if (completion.status == IBV_WC_LOC_LEN_ERR) {
        ring.drop_frame();
        return true;
    }
    ring.counters(Count::errors).add(completion.status == IBV_WC_WR_FLUSH_ERR ? 0 : 1);
    ring.fail("status", completion.status, completion.vendor_err);
    return false;
}

void set_addresses(uint8_t* units, rte_mbuf* const* mbufs, size_t count, uint32_t offset) {
    auto* buffers = reinterpret_cast<ibv_sge*>(units);
#pragma GCC unroll 8
    for (size_t index = 0; index < count; ++index) {
        buffers[index].addr = reinterpret_cast<uintptr_t>(mbufs[index]) + offset;
    }
}

// Posts the last `count` descriptors before `ring.head` as one chain.
void post_chain(RxRing& ring, unsigned count) {
    VerbsRx& path = *ring.verbs;
    ibv_recv_wr& last = path.requests[(ring.head - 1) & ring.mask];
    ibv_recv_wr* after = std::exchange(last.next, nullptr);
    ibv_recv_wr* refused = nullptr;
    const int result =
        path.post_recv(path.wq, &path.requests[(ring.head - count) & ring.mask], &refused);
    last.next = after;
    ring.counters(Count::doorbells).add(1);
    if (result != 0) [[unlikely]] {
        ring.fail("post error", result, 0);
    }
}

[[gnu::noinline]] void post_buffers(RxRing& ring) {
    if (const unsigned count = refill(ring, set_addresses)) {
        post_chain(ring, count);
    }
}

}  // namespace

uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<RxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    VerbsRx& path = *ring.verbs;
    unsigned count = 0;
    uint64_t bytes = 0;
    for (bool more = true; count < wanted;) {
        if (path.next == path.fetched) {
            path.next = path.fetched = 0;
            more = more && fetch(ring, wanted - count);
            if (path.fetched == 0) {
                break;
            }
        }
        const unsigned taken = take_packets(ring, packets + count, wanted - count, bytes);
        if (taken == 0 && !take_error(ring)) {
            break;
        }
        count += taken;
    }
    if (ring.vacancies() >= ring.refill_threshold && ring.state == State::running) {
        post_buffers(ring);
    }
    return count == 0 ? 0 : deliver(ring, packets, count, bytes);
}

void post_first(RxRing& ring) {
    if (ring.head != 0) {
        post_chain(ring, ring.head);
    }
}

// Verbs cannot look without taking, so the completions are kept for the next burst.
unsigned count_waiting(RxRing& ring) {
    VerbsRx& path = *ring.verbs;
    const auto first = path.completions.begin();
    std::copy(first + path.next, first + path.fetched, first);
    path.fetched -= std::exchange(path.next, 0);
    while (path.fetched < ring.size() && fetch(ring, ring.size())) {
    }
    return std::count_if(first, first + path.fetched, [](const ibv_wc& completion) {
        return completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_LOC_LEN_ERR;
    });
}

}  // namespace verbs
}  // namespace mlxq
