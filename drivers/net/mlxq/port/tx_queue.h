#pragma once

#include "burst/verbs/tx.h"
#include "device/rings.h"
#include "memory/eal_memory.h"

namespace mlxq {

// How a port with this many send queues inlines, by net/mlx5's rules.
struct Inlining {
    Inlining(const Capabilities& can, const Devargs& devargs, unsigned queues);

    unsigned header = 0;
    unsigned send = 0;
    unsigned multi_packet = 0;
    SendStyle style = SendStyle::single;
};

// A send queue from set-up to release. It has a queue in the card while the port is started.
class TxQueue {
public:
    TxQueue(Device& device, const rte_eth_dev& dev, uint16_t index, unsigned descriptors,
            int socket, const rte_eth_txconf& configuration);
    ~TxQueue() { close(); }

    TxRing& ring() { return *ring_; }
    unsigned entry_size() const { return entry_size_; }

    void open();
    void close();
    void run(const Bursts& bursts);
    void halt(const Bursts& bursts);

private:
    bool has(uint64_t offload) const { return (ring_->offloads & offload) != 0; }
    void open_direct();
    void open_verbs();
    void register_scratch();

    Device& device_;
    const rte_eth_dev& dev_;
    int socket_;
    EalPointer<TxRing> ring_;
    EalPointer<rte_mbuf*> mbufs_;

    EalPointer<SendPosition> promised_;
    EalPointer<uint8_t> scratch_;
    Owned<ibv_mr> scratch_mr_;
    Owned<ibv_cq> cq_;
    Owned<ibv_qp> qp_;
    std::unique_ptr<VerbsTx> verbs_;
    unsigned entry_size_ = 0;
};

}  // namespace mlxq
