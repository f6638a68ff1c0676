#include "card/doorbell.h"

#include <algorithm>

namespace mlxq::sim {

void Doorbell::poll() {
    named_.clear();
    for (uint32_t* word : words_) {
        if (__atomic_load_n(word, __ATOMIC_RELAXED) != 0) {
            named_.push_back(be32toh(__atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL)) >> 8);
        }
    }
    if (named_.empty()) {
        return;
    }
    // A queue that is not named may have been, before another's write.
    for (SendQueue* queue : queues_) {
        queue->wake(std::erase(named_, queue->number()));
    }
    for (const uint32_t number : named_) {
        violation("doorbell_value",
                  "a doorbell names queue {:#x}, which does not use that register", number);
    }
}

}  // namespace mlxq::sim
