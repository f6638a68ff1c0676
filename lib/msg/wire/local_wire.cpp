#include "local_wire.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_log.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

namespace mlxq::msg {
namespace {

// The sockets are checked this often. It bounds the delay of a new peer's first frame, and keeps
// system calls out of most rounds.
constexpr Duration tending_interval = std::chrono::milliseconds(1);

int open_socket() {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

// `attach` is bind or connect.
int attach_to(const Address& address, const FileDescriptor& socket, decltype(&connect) attach) {
    sockaddr_un name{.sun_family = AF_UNIX, .sun_path = ""};
    const char* end = fmt::format_to(name.sun_path + 1, "mlxq-msg-rings/{:02x}/{}",
                                     fmt::join(address.mac, ""), address.ports[control_lane]);
    return attach(socket.get(), reinterpret_cast<sockaddr*>(&name),
                  end - reinterpret_cast<char*>(&name));
}

// The one message on a socket: the sender's number as a writer, with the file of the rings.
struct Invitation {
    uint32_t writer = 0;
    iovec part{&writer, sizeof writer};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
};

uint32_t writer_at(int socket) {
    return socket + 1;
}

bool invite(const FileDescriptor& socket, const FileDescriptor& file) {
    Invitation invitation{.writer = writer_at(socket.get())};
    cmsghdr* rights = CMSG_FIRSTHDR(&invitation.message);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    put(reinterpret_cast<std::byte*>(CMSG_DATA(rights)), file.get());
    return sendmsg(socket.get(), &invitation.message, MSG_NOSIGNAL) > 0;
}

// Returns null, and sets errno, if the socket brings none.
std::unique_ptr<SharedRings> take_invitation(const FileDescriptor& socket) {
    Invitation invitation;
    errno = ECONNRESET;
    if (recvmsg(socket.get(), &invitation.message, MSG_CMSG_CLOEXEC) <= 0) {
        return nullptr;
    }
    const cmsghdr* rights = CMSG_FIRSTHDR(&invitation.message);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
        errno = EMFILE;  // The kernel leaves out a descriptor that it has no room for.
        return nullptr;
    }
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof file);
    return SharedRings::map(FileDescriptor(file), invitation.writer);
}

}  // namespace

LocalWire::LocalWire(const Address& address)
    : address_(address),
      listener_(checked(open_socket(), "open a Unix socket")),
      events_(checked(epoll_create1(EPOLL_CLOEXEC), "make an epoll descriptor")) {
    checked(attach_to(address, listener_, bind), "name the socket for peers on this port");
    checked(listen(listener_.get(), SOMAXCONN), "listen for peers on this port");
    checked(watch(listener_), "watch a socket");
}

int LocalWire::watch(const FileDescriptor& socket) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = socket.get()}};
    return epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &event);
}

// Closing a socket does not remove it from epoll if a forked child has a copy.
void LocalWire::unwatch(int socket) const {
    epoll_ctl(events_.get(), EPOLL_CTL_DEL, socket, nullptr);
}

// Logs a local failure. The protocol would only retry, and in the end report the peer as
// unreachable.
void LocalWire::complain() {
    const bool is_peers_doing =
        errno == ECONNREFUSED || errno == EAGAIN || errno == EPIPE || errno == ECONNRESET;
    if (!is_peers_doing && std::exchange(last_complaint_, errno) != errno) {
        rte_log(RTE_LOG_ERR, RTE_LOGTYPE_USER1,
                "mlxq: cannot share memory with a peer on this port: %s; each takes two "
                "descriptors (see ulimit -n)\n",
                std::strerror(errno));
    }
}

LocalWire::Channel* LocalWire::channel_to(const Address& destination) {
    const uint16_t port = destination.ports[control_lane];
    if (const auto known = outgoing_.find(port); known != outgoing_.end()) {
        return &known->second;
    }
    Channel channel{FileDescriptor(open_socket())};
    if (!channel.socket || attach_to(destination, channel.socket, connect) != 0 ||
        watch(channel.socket) != 0) {
        complain();
        return nullptr;
    }
    return &outgoing_.emplace(port, std::move(channel)).first->second;
}

std::byte* LocalWire::add(const Address& destination, Lane lane, size_t size) {
    Channel* channel = channel_to(destination);
    if (channel == nullptr) {
        return nowhere_.data();
    }
    if (channel->rings) [[likely]] {
        return add(*channel->rings, lane, size);
    }
    if (lane != control_lane || !channel->first_frame.empty()) {
        return nullptr;
    }
    channel->first_frame.resize(size);
    return channel->first_frame.data();
}

// Turning to another peer publishes to the last, so that no bay is held for long.
std::byte* LocalWire::add(SharedRings& rings, Lane lane, size_t size) {
    if (unpublished_ != &rings) {
        flush();
        unpublished_ = &rings;
    }
    return rings.add(address_, lane, size);
}

void LocalWire::flush() {
    if (unpublished_ != nullptr) {
        std::exchange(unpublished_, nullptr)->publish();
    }
}

unsigned LocalWire::poll(Lane lane, FrameSink& sink, Time now) {
    if (now >= tend_at_) {
        tend_at_ = now + tending_interval;
        tend_sockets();
    }
    return rings_ ? rings_->poll(lane, address_, sink) : 0;
}

// A sender's socket becomes readable when the sender goes. A channel's does so for the invitation,
// and again when its endpoint goes.
void LocalWire::tend_sockets() {
    flush();
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(events_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
        const int socket = event.data.fd;
        if (socket == listener_.get()) {
            accept_senders();
        } else if (senders_.contains(socket)) {
            rings_->evict(writer_at(socket));
            unwatch(socket);
            senders_.erase(socket);
        } else if (const auto entry =
                       std::ranges::find(outgoing_, socket,
                                         [](const auto& each) { return each.second.socket.get(); });
                   entry->second.rings || !take_rings(entry->second)) {
            unwatch(socket);
            outgoing_.erase(entry);
        }
    }
}

void LocalWire::accept_senders() {
    if (!rings_ && (file_ = SharedRings::make_file())) {
        rings_ = SharedRings::map(file_);
    }
    while (rings_) {
        FileDescriptor socket(
            accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket || watch(socket) != 0) {
            break;
        }
        if (invite(socket, file_)) {
            const int number = socket.get();
            senders_.emplace(number, std::move(socket));
        } else {
            unwatch(socket.get());
        }
    }
    complain();
}

bool LocalWire::take_rings(Channel& channel) {
    channel.rings = take_invitation(channel.socket);
    if (!channel.rings) {
        complain();
        return false;
    }
    const std::vector<std::byte> frame = std::exchange(channel.first_frame, {});
    if (std::byte* room =
            frame.empty() ? nullptr : add(*channel.rings, control_lane, frame.size())) {
        std::ranges::copy(frame, room);
    }
    flush();
    return true;
}

}  // namespace mlxq::msg
