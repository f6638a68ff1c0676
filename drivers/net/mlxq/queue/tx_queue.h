#pragma once

#include "queue.h"

namespace mlxq {

// In the card it is a CQ, and the SQ of a raw packet QP.
class TxQueue final : public Queue {
public:
    // The queue notes in `choice` the size of CQE that it was given, and its way of sending.
    TxQueue(Backend& backend, const rte_eth_dev& dev, int socket, TxChoice& choice);
    ~TxQueue() override { close(); }

    void open() override;
    void close() override;
    void start(bool is_recovery) override;
    void stop() override;

    TxRing& ring() const { return static_cast<TxRing&>(*ring_); }

private:
    void lay_out();
    void open_direct();
    void open_verbs();

    TxChoice& choice_;
    EalPointer<SendPosition> cqe_positions_;
    EalPointer<uint8_t> scratch_;
    Owned<ibv_mr> scratch_mr_;
    Owned<ibv_cq> cq_;
    Owned<ibv_qp> qp_;
};

}  // namespace mlxq
