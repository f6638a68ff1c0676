#pragma once

#include "memory/mr_cache.h"
#include "queue.h"
#include "strides.h"

namespace mlxq {

// In the card it is a CQ and an RQ, which verbs calls a work queue (WQ).
class RxQueue final : public Queue {
public:
    // The queue notes in `choice` the size of CQE that it was given, and whether it has strides.
    RxQueue(Backend& backend, const rte_eth_dev& dev, int socket, RxChoice& choice, MrCache& mrs,
            rte_mempool& pool);
    ~RxQueue() override { close(); }

    void open() override;
    void close() override;
    void start(bool is_recovery) override;
    void stop() override;

    RxRing& ring() const { return static_cast<RxRing&>(*ring_); }
    ibv_wq* wq() const { return wq_.get(); }

    // Throws unless the queue, once opened anew, would have room for such frames.
    void require_room(unsigned mtu) const;
    // Warns unless the open queue has room for them.
    void check_room(unsigned mtu) const;
    void strip_vlan(bool on);

    int interrupt_descriptor() const { return channel_->fd; }
    void enable_interrupt();
    void disable_interrupt();

private:
    StridingRxRing& striding_ring() const { return static_cast<StridingRxRing&>(*ring_); }
    unsigned segments_for(unsigned mtu) const;
    unsigned max_segments() const;
    void lay_out();
    void lay_out_strides();
    void describe_packets();
    void change_state(ibv_wq_state state);
    void tell_card_of_vlan_strip(bool on);

    RxChoice& choice_;
    MrCache& mrs_;
    std::optional<uint32_t> pool_lkey_;
    std::optional<StrideBuffers> strides_;
    bool warned_of_strides_ = false;

    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> cq_;
    Owned<ibv_wq> wq_;
    MappedCq mapped_cq_{};
    bool vlan_strip_awaits_start_ = false;
};

}  // namespace mlxq
