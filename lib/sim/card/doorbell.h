#pragma once

#include <vector>

#include "card/send_queue.h"

namespace mlxq::sim {

// A register that one or more send queues ring. It is plain memory here, so the card reads and
// clears it, and sees only the last write to each of its words.
class Doorbell {
public:
    // `words` are the register's big-endian words that hold the QP number, in bits 31:8.
    explicit Doorbell(std::vector<uint32_t*> words) : words_(std::move(words)) {}

    void attach(SendQueue& queue) { queues_.push_back(&queue); }
    void detach(SendQueue& queue) { std::erase(queues_, &queue); }
    size_t users() const { return queues_.size(); }

    // `trapped` means that the program is stopped just after its only write since the last poll.
    void poll(bool trapped);

private:
    std::vector<uint32_t*> words_;
    std::vector<SendQueue*> queues_;
    std::vector<uint32_t> named_;
};

}  // namespace mlxq::sim
