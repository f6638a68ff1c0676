// What the firmware keeps for each object. The queues themselves are those of lib/sim/card.
#pragma once

#include "card/port.h"
#include "card/send_queue.h"
#include "firmware/event_queue.h"

namespace mlxq::sim::firmware {

// An object that needs no more than a number, and references to what it uses.
struct Plain {
    std::vector<std::shared_ptr<void>> uses;
};

struct Mkey {
    std::shared_ptr<ProtectionDomain> pd;
    uint32_t lkey;
};

// Memory that a DevX program has registered for its rings and doorbell records.
struct Umem {
    Pages pages;
    uint64_t size;
};

// What an SQ sends through.
struct Tis : Plain {
    uint32_t domain = 0;
};

struct Cq : Plain {
    std::unique_ptr<CompletionQueue> queue;
    uint32_t uar = 0;
    bool is_kernels = false;
};

struct QCounter {
    std::shared_ptr<Counter> out_of_buffer = std::make_shared<Counter>();
};

template <typename Queue>
struct WorkQueueObject : Plain {
    std::shared_ptr<Cq> cq;
    std::unique_ptr<Queue> queue;
    QueueState commanded = QueueState::reset;  // The queue may have failed since.
    bool has_been_ready = false;
    uint32_t uar = 0;  // Only an SQ has one.
};
using Rq = WorkQueueObject<ReceiveQueue>;
using Sq = WorkQueueObject<SendQueue>;

// An RSS indirection table.
struct Rqt {
    std::vector<std::shared_ptr<Rq>> rqs;
    size_t max_size = 0;
};

// What a flow table delivers to: an RQT and its hash, or else one RQ in an RQT of its own.
struct Tir : Plain {
    std::shared_ptr<Rqt> rqt;
    Receiver receiver;
};

}  // namespace mlxq::sim::firmware
