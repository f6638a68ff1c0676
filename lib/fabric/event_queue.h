#pragma once

#include <condition_variable>
#include <deque>
#include <string>

#include "domain.h"
#include "host/file_descriptor.h"

namespace mlxq::fabric {

// Connectionless endpoints raise no events, so it holds only what the program writes.
class EventQueue : public Object<EventQueue, fid_eq> {
public:
    EventQueue(Fabric& fabric, fi_wait_obj kind, void* context);

    int control(int command, void* argument);
    // 0 if the program may now block on the descriptor.
    int try_wait();

private:
    ssize_t read(uint32_t* kind, void* buffer, size_t room, uint64_t flags);
    ssize_t wait_and_read(uint32_t* kind, void* buffer, size_t room, int timeout, uint64_t flags);
    ssize_t write(uint32_t kind, const void* bytes, size_t size, uint64_t flags);

    Use<Fabric> fabric_;
    FileDescriptor count_;  // For FI_WAIT_FD: an eventfd that counts the events.
    std::mutex mutex_;
    std::condition_variable written_;
    std::deque<std::pair<uint32_t, std::string>> events_;
};

}  // namespace mlxq::fabric
