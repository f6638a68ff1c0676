// Where the providers put a queue's rings, for the direct paths, in the same terms for both.
#pragma once

#include "burst/bursts.h"
#include "burst/verbs/tso_at_ring_end.h"
#include "device.h"

namespace mlxq {

// What it takes to ask a completion queue for an interrupt.
struct CqAlarm {
    Family family;
    rte_be32_t* record;
    uint8_t* doorbell;
    uint32_t number;
    uint32_t sequence;  // Counts the interrupts taken.

    void arm(uint32_t index) const;
};

struct MappedCq {
    CompletionRing ring;
    unsigned entry_size;
    CqAlarm alarm;
};

MappedCq map_cq(Family family, ibv_cq* cq);
void map_receive_queue(Family family, ibv_wq* wq, RxRing& ring);
void map_send_queue(const Device& device, ibv_qp* qp, TxRing& ring);
TsoAtRingEnd find_ring_end(ibv_qp* qp);

// libmlx4 packs the doorbell records of many queues into one cache line. Idle queues, made after
// each real one and destroyed when all are there, keep the next real one's records off that line.
//
// Once a stock driver has loaded, libibverbs reads /proc/self/smaps up to each ring that comes or
// goes, which takes milliseconds in EAL's memory. So the spacers share one ring, at the bottom of
// the address space.
class RecordSpacers {
public:
    explicit RecordSpacers(Device& device) : device_(device) {}
    ~RecordSpacers();
    RecordSpacers(const RecordSpacers&) = delete;

    // After a queue that has a completion queue's record, and perhaps a receive queue's.
    void add(bool for_receive_queue);

private:
    void create(bool for_receive_queue);
    void destroy();

    Device& device_;
    bool refused_ = false;
    std::span<uint8_t> ring_;
    std::vector<Owned<ibv_cq>> cqs_;
    std::vector<Owned<ibv_qp>> qps_;
};

}  // namespace mlxq
