#include "kernel/event_file.h"

#include <sys/socket.h>

#include <vector>

namespace mlxq::sim {
namespace {

// Unlike a pipe, a socket can be read without blocking whatever mode the program has set.
std::array<int, 2> socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("socketpair");
    }
    return ends;
}

}  // namespace

EventFile::EventFile() : EventFile(socket_pair()) {}

bool EventFile::post(Bytes event) const {
    return send(writer_.get(), event.data(), event.size(), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

void EventFile::hang_up() const {
    shutdown(writer_.get(), SHUT_RDWR);
}

unsigned EventFile::withdraw(uint64_t user_handle) const {
    std::vector<uint64_t> unread;
    for (uint64_t event = 0; recv(reader_.get(), &event, sizeof event, MSG_DONTWAIT) > 0;) {
        unread.push_back(event);
    }
    const unsigned withdrawn = std::erase(unread, user_handle);
    for (const uint64_t event : unread) {
        post(bytes_of(event));
    }
    return withdrawn;
}

}  // namespace mlxq::sim
