#include "event_queue.h"

namespace mlxq::fabric {

EventQueue::EventQueue(Fabric& fabric, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric) {
    static fi_ops_eq operations{
        .size = sizeof operations,
        .read = call<&EventQueue::read>,
        .readerr = [](auto...) -> ssize_t { return -FI_EAGAIN; },
        .write = call<&EventQueue::write>,
        .sread = call<&EventQueue::wait_and_read>,
        .strerror = [](fid_eq*, int code, auto...) { return fi_strerror(code); }};
    ops = &operations;
}

ssize_t EventQueue::read(uint32_t* kind, void* buffer, size_t room, uint64_t flags) {
    return wait_and_read(kind, buffer, room, 0, flags);
}

ssize_t EventQueue::wait_and_read(uint32_t* kind, void* buffer, size_t room, int timeout,
                                  uint64_t flags) {
    std::unique_lock lock(mutex_);
    const auto has_event = [this] { return !events_.empty(); };
    if (timeout < 0) {
        written_.wait(lock, has_event);
    } else if (!written_.wait_for(lock, std::chrono::milliseconds(timeout), has_event)) {
        return -FI_EAGAIN;
    }
    if (events_.front().second.size() > room) {
        return -FI_ETOOSMALL;
    }
    *kind = events_.front().first;
    const size_t size = events_.front().second.copy(static_cast<char*>(buffer), room);
    if ((flags & FI_PEEK) == 0) {
        events_.pop_front();
    }
    return static_cast<ssize_t>(size);
}

ssize_t EventQueue::write(uint32_t kind, const void* bytes, size_t size, uint64_t /*flags*/) {
    const std::lock_guard lock(mutex_);
    events_.emplace_back(kind, std::string(static_cast<const char*>(bytes), size));
    written_.notify_all();
    return static_cast<ssize_t>(size);
}

}  // namespace mlxq::fabric
