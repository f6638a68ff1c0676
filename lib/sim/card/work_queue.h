#pragma once

#include "card/completion_queue.h"

namespace mlxq::sim {

enum class QueueState : uint8_t { reset, ready, error };

struct QueueSetup {
    uint32_t number;
    uint32_t user_index;
    Ring ring;
    const ProtectionDomain& domain;
    CompletionQueue& completions;
};

// What send and receive queues share.
class WorkQueue {
public:
    explicit WorkQueue(const QueueSetup& setup)
        : number_(setup.number),
          user_index_(setup.user_index),
          ring_(setup.ring),
          domain_(setup.domain),
          completions_(setup.completions) {}

    uint32_t number() const { return number_; }
    QueueState state() const { return state_; }
    Ring& ring() { return ring_; }
    CompletionQueue& completions() const { return completions_; }

protected:
    Origin origin() const { return {number_, user_index_, static_cast<uint16_t>(consumed_)}; }

    uint32_t number_;
    uint32_t user_index_;
    Ring ring_;
    const ProtectionDomain& domain_;
    CompletionQueue& completions_;
    QueueState state_ = QueueState::reset;
    uint32_t consumed_ = 0;
};

}  // namespace mlxq::sim
