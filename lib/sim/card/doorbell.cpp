#include "card/doorbell.h"

#include <algorithm>

namespace mlxq::sim {

void Doorbell::poll(bool trapped) {
    named_.clear();
    uint64_t written = 0;
    for (uint32_t* word : words_) {
        if (__atomic_load_n(word, __ATOMIC_RELAXED) != 0) {
            written = trapped ? load<uint64_t>(word - 1) : 0;
            named_.push_back(be32toh(__atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL)) >> 8);
        }
    }
    if (named_.empty()) {
        return;
    }
    for (SendQueue* queue : queues_) {
        const unsigned writes = std::erase(named_, queue->number());
        if (!trapped) {
            // Even a queue that is not named is woken, as another queue may have overwritten its
            // doorbell.
            queue->wake(writes);
        } else if (writes != 0) {
            queue->wake_exactly(written);
        }
    }
    for (const uint32_t number : named_) {
        violation("doorbell_value",
                  "a doorbell names queue {:#x}, which does not use that register", number);
    }
}

}  // namespace mlxq::sim
