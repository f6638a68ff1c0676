#pragma once

#include "backend/backend.h"
#include "burst/common/cq_lock.h"

namespace mlxq {

// An Rx or Tx queue, from its set-up to its release. Its ring lasts as long. Its objects in the
// card exist only from `open` to `close`, which is while the port is started.
class Queue {
public:
    virtual ~Queue() = default;

    virtual void open() = 0;
    virtual void close() = 0;

    // A start also resets a queue that has failed. Only then may an Rx ring begin part empty.
    virtual void start(bool is_recovery) = 0;
    virtual void stop() = 0;

    Ring& ring() const { return *ring_; }

protected:
    Queue(Backend& backend, const rte_eth_dev& dev, int socket, std::shared_ptr<Ring> ring)
        : backend_(backend), dev_(dev), socket_(socket), ring_(std::move(ring)) {}

    bool has(uint64_t offload) const { return (ring_->offloads & offload) != 0; }

    // On the verbs path, a query from another thread polls the CQ and changes the ring.
    template <typename VerbsRing>
    std::unique_lock<CqLock> exclude_queries() const {
        return backend_.capabilities().is_direct
                   ? std::unique_lock<CqLock>()
                   : std::unique_lock(static_cast<VerbsRing&>(*ring_).lock);
    }

    Backend& backend_;
    const rte_eth_dev& dev_;
    int socket_;
    std::shared_ptr<Ring> ring_;  // It is of the path's own type.
    EalPointer<rte_mbuf*> mbufs_;
};

}  // namespace mlxq
