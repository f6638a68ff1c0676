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
    const char* end = fmt::format_to(name.sun_path + 1, "mlxq-msg/{:02x}/{}",
                                     fmt::join(address.mac, ""), address.ports[control_lane]);
    return attach(socket.get(), reinterpret_cast<sockaddr*>(&name),
                  end - reinterpret_cast<char*>(&name));
}

// The one message on a socket: the sender's address, with the file of its rings.
struct Introduction {
    Address sender;
    iovec part{&sender, sizeof sender};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message{nullptr, 0, &part, 1, control, sizeof control, 0};
};

bool introduce(const FileDescriptor& socket, const Address& sender, const FileDescriptor& file) {
    Introduction introduction{.sender = sender};
    cmsghdr* rights = CMSG_FIRSTHDR(&introduction.message);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    put(reinterpret_cast<std::byte*>(CMSG_DATA(rights)), file.get());
    return sendmsg(socket.get(), &introduction.message, MSG_NOSIGNAL) > 0;
}

FileDescriptor take_introduction(const FileDescriptor& socket, Address& sender) {
    Introduction introduction;
    int file = -1;
    if (recvmsg(socket.get(), &introduction.message, MSG_CMSG_CLOEXEC) > 0) {
        const cmsghdr* rights = CMSG_FIRSTHDR(&introduction.message);
        if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
            std::memcpy(&file, CMSG_DATA(rights), sizeof file);
        }
    }
    sender = introduction.sender;
    return FileDescriptor(file);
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
                "descriptors (see ulimit -n) and 1 MB\n",
                std::strerror(errno));
    }
}

SharedRings* LocalWire::rings_to(const Address& destination) {
    const uint16_t port = destination.ports[control_lane];
    if (const auto known = outgoing_.find(port); known != outgoing_.end()) {
        return known->second.rings.get();
    }
    Channel channel{FileDescriptor(open_socket())};
    FileDescriptor file;
    if (!channel.socket || attach_to(destination, channel.socket, connect) != 0 ||
        !(file = SharedRings::make_file()) || !(channel.rings = SharedRings::map(file)) ||
        !introduce(channel.socket, address_, file) || watch(channel.socket) != 0) {
        complain();
        return nullptr;
    }
    return outgoing_.emplace(port, std::move(channel)).first->second.rings.get();
}

std::byte* LocalWire::add(const Address& destination, Lane lane, size_t size) {
    SharedRings* rings = rings_to(destination);
    if (rings == nullptr) {
        return nowhere_.data();
    }
    if (unpublished_.empty() || unpublished_.back() != rings) {
        unpublished_.push_back(rings);
    }
    return rings->add(lane, size);
}

void LocalWire::flush() {
    for (SharedRings* rings : unpublished_) {
        rings->publish();
    }
    unpublished_.clear();
}

unsigned LocalWire::poll(Lane lane, FrameSink& sink, Time now) {
    if (now >= tend_at_) {
        tend_at_ = now + tending_interval;
        tend_sockets();
    }
    unsigned count = 0;
    for (Channel& channel : incoming_) {
        count += channel.rings ? channel.rings->poll(lane, channel.peer, sink) : 0;
    }
    return count;
}

void LocalWire::tend_sockets() {
    flush();
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(events_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
        const auto has_socket = [&](const Channel& channel) {
            return channel.socket.get() == event.data.fd;
        };
        if (event.data.fd == listener_.get()) {
            while (FileDescriptor socket{
                accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
                if (watch(socket) != 0) {
                    break;
                }
                on_readable(incoming_.emplace_back(Channel{std::move(socket)}));
            }
            complain();
        } else if (const auto channel = std::ranges::find_if(incoming_, has_socket);
                   channel != incoming_.end()) {
            on_readable(*channel);
        } else {
            unwatch(event.data.fd);
            std::erase_if(outgoing_, [&](const auto& entry) { return has_socket(entry.second); });
        }
    }
    // A channel whose sender has gone is kept until its rings have been read.
    std::erase_if(incoming_, [](const Channel& channel) {
        return !channel.socket && (!channel.rings || channel.rings->is_drained());
    });
}

// A socket is readable only twice: for the introduction, and when the sender closes it.
void LocalWire::on_readable(Channel& incoming) const {
    if (!incoming.rings) {
        errno = 0;

        const FileDescriptor file = take_introduction(incoming.socket, incoming.peer);
        if (errno == EAGAIN || (file && (incoming.rings = SharedRings::map(file)))) {
            return;
        }
    }
    unwatch(incoming.socket.get());
    incoming.socket = FileDescriptor();
}

}  // namespace mlxq::msg
