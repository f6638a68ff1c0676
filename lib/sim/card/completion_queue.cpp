#include "card/completion_queue.h"

namespace mlxq::sim {
namespace {

// The card writes this to the arm word of the doorbell record once it has read that word. It cannot
// use zero, which is a valid first request. Nor can it rely on the arming register, which all of a
// context's CQs share and which shows only the last write.
constexpr uint32_t not_armed = 0xffffffff;

uint32_t sequence_of(uint32_t arm_word) {
    return arm_word >> 28 & 3;
}

}  // namespace

void CompletionQueue::failed(const Origin& origin, Direction direction, const WqeError& error) {
    note_error_completion(error.reason.empty()
                              ? ""
                              : fmt::format("{} queue {:#x}, WQE {}: {}",
                                            direction == Direction::tx ? "send" : "receive",
                                            origin.queue_number, origin.index, error.reason));
    write_error(origin, direction, error.syndrome);
}

uint32_t CompletionQueue::backlog() const {
    return ring_.lost()
               ? 0
               : (produced_ - acquire_be32(ring_.doorbell_record())) & consumer_index_mask_;
}

std::optional<uint32_t> CompletionQueue::claim() {
    if (overrun_ || ring_.lost()) {
        return std::nullopt;
    }
    if (!ignores_overrun_ && backlog() >= ring_.count()) {
        overrun_ = true;
        violation("cq_overrun",
                  "completion queue {:#x} of {} CQEs: CQE {} is due, but its "
                  "consumer index is {}",
                  number_, ring_.count(), produced_ & index_mask,
                  acquire_be32(ring_.doorbell_record()));
        return std::nullopt;
    }
    return produced_++;
}

void CompletionQueue::write(uint32_t index, Bytes content, Direction direction) {
    uint8_t* end = ring_.entry(index) + ring_.stride();
    std::memcpy(end - content.size(), content.data(), content.size() - 1);
    __atomic_store_n(end - 1, content.back(), __ATOMIC_RELEASE);
    recent_writes().note({end - content.size(), end});
    run().completion_bytes[direction].add(ring_.stride());
}

// The sequence number tells a new request from a repeat of the one that was answered.
void CompletionQueue::arm(uint32_t arm_word) {
    if (sequence_of(arm_word) != answered_sequence_) {
        armed_ = arm_word;
    }
}

void CompletionQueue::watch_arm_word() {
    ring_.doorbell_record()[1] = not_armed;
}

void CompletionQueue::read_arm_word() {
    if (!raise_event_ || ring_.lost()) {
        return;
    }
    const uint32_t arm_word =
        be32toh(__atomic_exchange_n(ring_.doorbell_record() + 1, not_armed, __ATOMIC_ACQ_REL));
    if (arm_word != not_armed) {
        arm(arm_word);
    }
}

void CompletionQueue::finish() {
    publish_held();
    if (armed_ && ((*armed_ ^ produced_) & index_mask) != 0 &&
        arms_for_any_completion(*armed_ & 3U << 24)) {
        answered_sequence_ = sequence_of(*armed_);
        armed_.reset();
        raise_event_();
    }
}

}  // namespace mlxq::sim
