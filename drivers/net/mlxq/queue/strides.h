// The control side of striding RQs: when a port has them, their shape, and their buffers.
#pragma once

#include "burst/rx/striding_ring.h"
#include "memory/mr_cache.h"

namespace mlxq {

// Returns why the port keeps plain RQs in spite of mprq_en, or null. Its queues are all alike.
const char* obstacle_to_strides(const Device& device, const rte_eth_dev& dev);

// Sets the ring's strides, WQEs and size to the nearest that the card has to the devargs. `frame`
// is the longest that the MTU allows. Returns false if that is not what the devargs name.
bool shape_strides(const Device& device, unsigned frame, StridingRxRing& ring);

// The buffers of one open queue. They are a mempool's objects, so that each has one IOVA and every
// port finds an lkey for them. The pool outlives this object while any frame is still lent.
class StrideBuffers {
public:
    StrideBuffers(StridingRxRing& ring, MrCache& mrs, int socket);
    ~StrideBuffers();
    StrideBuffers(const StrideBuffers&) = delete;
    StrideBuffers& operator=(const StrideBuffers&) = delete;

    // Frees the pools of closed queues whose frames have all come back.
    static void free_returned();

    // Fast free would put an mbuf back in its pool still attached, and any port may be given a
    // frame to send. So no queue lends while a port of the program has it.
    static void note_fast_free(uint16_t port, bool is_used);
    // Whether a queue that began before then may have frames out.
    static bool may_be_lent();

private:
    using Pool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;

    StridingRxRing& ring_;
    EalPointer<StrideBuffer*> buffers_;
    Pool pool_{nullptr, rte_mempool_free};
};

}  // namespace mlxq
