#pragma once

#include <optional>
#include <span>

#include "capabilities.h"
#include "devargs.h"
#include "discovery.h"

namespace mlxq {

struct CqRequest {
    unsigned entries;
    ibv_comp_channel* channel = nullptr;
    uint64_t fields = 0;  // What it must record beyond the usual, as IBV_WC_EX_WITH flags.
    bool compress = false;
};

struct RingAllocator {
    int socket;
    std::span<uint8_t> shared_ring;
};

// One port of a card, opened through verbs. It makes the card's queues, whose rings and doorbell
// records then lie in EAL's memory.
class Device {
public:
    Device(const Location& location, Devargs devargs);
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;

    const Capabilities& can() const { return can_; }
    const Devargs& devargs() const { return devargs_; }
    ibv_context* context() const { return context_.get(); }
    ibv_pd* domain() const { return domain_.get(); }
    uint8_t port() const { return port_; }
    bool asked_for_uncached_doorbells() const { return uncached_; }

    std::optional<bool> is_active() const;

    // The port's MAC address as its RoCE address has it, for want of an interface to ask.
    std::optional<rte_ether_addr> mac() const;

    // For the queues that are made next.
    void allocate_on(int socket) { allocator_.socket = socket; }

    // Until this is called with nothing, every ring of more than a page is given `memory`.
    void share_ring(std::span<uint8_t> memory) { allocator_.shared_ring = memory; }

    // A ConnectX-3 spreads only over consecutive queues, which it must be told to expect.
    void expect_receive_queues(unsigned count);

    Owned<ibv_mr> register_memory(void* start, size_t length) const;
    Owned<ibv_cq> create_cq(const CqRequest& request);
    Owned<ibv_wq> create_wq(ibv_cq* cq, unsigned descriptors, unsigned segments, uint32_t flags);
    Owned<ibv_qp> create_qp(ibv_cq* cq, ibv_qp_cap size, unsigned tso_header = 0);

    // From reset up to `state`.
    void bring_up(ibv_qp* qp, ibv_qp_state state) const;

private:
    void use_eal_memory();

    Devargs devargs_;
    uint8_t port_;
    bool uncached_ = false;
    RingAllocator allocator_;
    Owned<ibv_context> context_;
    Capabilities can_;
    Owned<ibv_pd> domain_;
};

// Returns 0 or an errno.
int make_nonblocking(int descriptor);

}  // namespace mlxq
