#pragma once

#include <optional>
#include <span>

#include "capabilities.h"
#include "devargs.h"
#include "discovery.h"

namespace mlxq {

struct CqRequest {
    unsigned cqes;
    ibv_comp_channel* channel = nullptr;
    uint64_t fields = 0;  // What a CQE must record beyond the usual, as IBV_WC_EX_WITH flags.

    // The providers add one CQE to what they are asked for, and round up.
    ibv_cq_init_attr_ex attributes() const {
        return {.cqe = cqes - 1, .channel = channel, .wc_flags = fields};
    }
};

// One port of a card, opened through verbs, and the verbs calls that are the same for every family.
// The provider takes its rings and doorbell records from EAL's memory, which secondaries share.
class Device {
public:
    Device(const Location& location, Devargs devargs, Capabilities& capabilities);
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;

    const Capabilities& capabilities() const { return caps_; }
    const Devargs& devargs() const { return devargs_; }
    ibv_context* context() const { return context_.get(); }
    uint8_t port() const { return port_; }

    std::optional<bool> is_active() const;

    // Derives the MAC address from the port's RoCE GID, for when there is no interface to ask.
    std::optional<rte_ether_addr> mac() const;

    // Sets the NUMA socket of the queues that are made next.
    void allocate_on(int socket) { socket_ = socket; }

    // Until this is called with an empty span, every ring of more than a page is given `memory`.
    void share_ring(std::span<uint8_t> memory) { shared_ring_ = memory; }

    Owned<ibv_mr> register_memory(void* start, size_t length) const;
    Owned<ibv_cq> create_cq(const CqRequest& request);
    Owned<ibv_wq> create_wq(ibv_cq* cq, unsigned wqes, unsigned segments, uint32_t flags);
    Owned<ibv_qp> create_qp(ibv_cq* cq, ibv_qp_cap size, unsigned tso_header = 0);

    // Takes a QP from the reset state up to `state`.
    void bring_up(ibv_qp* qp, ibv_qp_state state) const;

protected:
    ibv_wq_init_attr wq_attributes(ibv_cq* cq, unsigned wqes, unsigned segments,
                                   uint32_t flags) const;

    // The provider's allocator, whose argument is the Device.
    static void* allocate_ring(size_t size, void* device);
    static void free_ring(void* ring, void* device);

    Capabilities& caps_;
    Devargs devargs_;
    uint8_t port_;
    int socket_;
    std::span<uint8_t> shared_ring_;
    Owned<ibv_context> context_;
    Owned<ibv_pd> pd_;
};

// Returns 0 or an errno.
int make_nonblocking(int descriptor);

}  // namespace mlxq
