#include "poll_set.h"

#include <algorithm>

namespace mlxq::fabric {

PollSet::PollSet(Domain& domain) : Object(FI_CLASS_POLL, nullptr), domain_(domain) {
    static fi_ops_poll operations{.size = sizeof operations,
                                  .poll = call<&PollSet::poll>,
                                  .poll_add = call<&PollSet::add>,
                                  .poll_del = call<&PollSet::remove>};
    ops = &operations;
}

// A queue has news until it is empty, and a counter once for each change.
bool PollSet::Member::take_news() {
    if (counter) {
        return std::exchange(reported, (*counter)->changes()) != (*counter)->changes();
    }
    return queue && !(*queue)->empty();
}

int PollSet::poll(void** contexts, int room) {
    auto lock = domain_->lock();
    bool was_busy = false;
    for (const Member& member : members_) {
        was_busy |= member.queue && (*member.queue)->progress();
        was_busy |= member.counter && (*member.counter)->progress();
    }
    // Each that is looked at goes to the back, so that all have a turn when there is little room.
    int found = 0;
    for (size_t left = members_.size(); left > 0 && found < room; --left) {
        if (members_.front().take_news()) {
            contexts[found++] = members_.front().object->context;
        }
        members_.splice(members_.end(), members_, members_.begin());
    }
    domain_->rest_unless(was_busy || found > 0, std::move(lock));
    return found;
}

int PollSet::add(fid_t object, uint64_t flags) {
    CompletionQueue* queue = CompletionQueue::checked(object);
    Counter* counter = Counter::checked(object);
    if (flags != 0) {
        return -FI_EBADFLAGS;
    }
    if (queue == nullptr && counter == nullptr) {
        return -FI_EINVAL;
    }
    if (&(queue != nullptr ? queue->domain() : counter->domain()) != &*domain_) {
        return -FI_EDOMAIN;
    }
    const auto lock = domain_->lock();
    if (std::ranges::count(members_, object, &Member::object) != 0) {
        return -FI_EALREADY;
    }
    Member& member = members_.emplace_back();
    member.object = object;
    if (queue != nullptr) {
        member.queue.emplace(*queue);
    } else {
        member.counter.emplace(*counter);
        member.reported = counter->changes();
    }
    return 0;
}

int PollSet::remove(fid_t object, uint64_t /*flags*/) {
    const auto lock = domain_->lock();
    const auto is_it = [&](const Member& member) { return member.object == object; };
    return members_.remove_if(is_it) != 0 ? 0 : -FI_EINVAL;
}

}  // namespace mlxq::fabric
