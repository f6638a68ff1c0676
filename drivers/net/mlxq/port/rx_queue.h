#pragma once

#include "burst/verbs/rx.h"
#include "device/rings.h"
#include "memory/eal_memory.h"
#include "memory/mr_cache.h"

namespace mlxq {

// A receive queue from set-up to release. It has a queue in the card while the port is started.
class RxQueue {
public:
    RxQueue(Device& device, MrCache& memory, const rte_eth_dev& dev, uint16_t index,
            unsigned descriptors, int socket, const rte_eth_rxconf& configuration,
            rte_mempool& pool);
    ~RxQueue() { close(); }

    RxRing& ring() { return *ring_; }
    ibv_wq* wq() const { return wq_.get(); }
    unsigned entry_size() const { return entry_size_; }
    int interrupt_descriptor() const { return channel_->fd; }

    // Throws unless the open queue has room for such frames.
    void check_mtu(unsigned mtu) const;

    void open();
    void close();

    // Only a queue that is recovering may begin with fewer buffers than descriptors.
    void run(const Bursts& bursts, bool must_fill);
    void halt(const Bursts& bursts);

    void strip_vlan(bool on);

    void enable_interrupt();
    void disable_interrupt();

private:
    bool has(uint64_t offload) const { return (ring_->offloads & offload) != 0; }
    unsigned segments_for(unsigned mtu) const;
    void lay_out();
    void describe_packets();
    CqRequest cq_request() const;
    void change_state(ibv_wq_state state);
    void apply_vlan_strip(bool on);

    Device& device_;
    MrCache& memory_;
    const rte_eth_dev& dev_;
    int socket_;
    EalPointer<RxRing> ring_;
    EalPointer<rte_mbuf*> mbufs_;

    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> cq_;
    Owned<ibv_wq> wq_;
    std::unique_ptr<VerbsRx> verbs_;
    CqAlarm alarm_{};
    unsigned entry_size_ = 0;
    bool card_strips_ = false;
    std::optional<uint32_t> pool_lkey_;
};

}  // namespace mlxq
