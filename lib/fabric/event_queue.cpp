#include "event_queue.h"

#include <sys/eventfd.h>

namespace mlxq::fabric {

EventQueue::EventQueue(Fabric& fabric, fi_wait_obj kind, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric) {
    static fi_ops_eq operations{
        .size = sizeof operations,
        .read = call<&EventQueue::read>,
        .readerr = [](auto...) -> ssize_t { return -FI_EAGAIN; },
        .write = call<&EventQueue::write>,
        .sread = call<&EventQueue::wait_and_read>,
        .strerror = [](fid_eq*, int code, auto...) { return fi_strerror(code); }};
    ops = &operations;
    if (kind == FI_WAIT_FD) {
        count_ = FileDescriptor(eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC));
        if (!count_) {
            throw Error(errno, std::string("fi_eq_open: ") + std::strerror(errno));
        }
    }
}

int EventQueue::control(int command, void* argument) {
    if (command != FI_GETWAIT || !count_) {
        return -FI_ENOSYS;
    }
    *static_cast<int*>(argument) = count_.get();
    return 0;
}

int EventQueue::try_wait() {
    const std::lock_guard lock(mutex_);
    return !count_ ? -FI_EINVAL : events_.empty() ? 0 : -FI_EAGAIN;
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
        if (eventfd_t taken = 0; count_) {
            eventfd_read(count_.get(), &taken);
        }
    }
    return static_cast<ssize_t>(size);
}

ssize_t EventQueue::write(uint32_t kind, const void* bytes, size_t size, uint64_t /*flags*/) {
    const std::lock_guard lock(mutex_);
    events_.emplace_back(kind, std::string(static_cast<const char*>(bytes), size));
    if (count_) {
        eventfd_write(count_.get(), 1);
    }
    written_.notify_all();
    return static_cast<ssize_t>(size);
}

}  // namespace mlxq::fabric
