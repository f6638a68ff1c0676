#include "sim/name.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <climits>
#include <thread>
#include <vector>

#include "commands.h"
#include "state.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr size_t longest_name = 64;
// A script may attach just after it has put `mlxq sim --name` in the background.
constexpr auto start_patience = 3s;

// Two terminals need not agree on TMPDIR or XDG_RUNTIME_DIR.
std::string socket_path(const std::string& name) {
    if (name.empty() || name.size() > longest_name || name.find('/') != std::string::npos) {
        throw UsageError(fmt::format("'{}' is no name for a card; use 1 to {} bytes, and no /",
                                     name, longest_name));
    }
    return fmt::format("/tmp/mlxq-card.{}.{}", geteuid(), name);
}

// Calls bind() or connect().
bool use_path(int (*call)(int, const sockaddr*, socklen_t), const FileDescriptor& socket,
              const std::string& path) {
    sockaddr_un address{AF_UNIX, {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

FileDescriptor make_socket(int flags = 0) {
    return own_or_throw(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), "socket");
}

bool is_own_user(const FileDescriptor& connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

std::vector<int> tap_descriptors() {
    std::vector<int> descriptors;
    for (unsigned port = 0; port < run().config.ports; ++port) {
        if (run().config.wire[port].kind == WireKind::tap) {
            descriptors.push_back(run().taps[port]);
        }
    }
    return descriptors;
}

// A path, with room for a descriptor for each port.
struct Message {
    explicit Message(std::string path) : text(std::move(path)) {}
    Message(const Message&) = delete;

    std::string text;
    iovec part{text.data(), text.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(max_ports * sizeof(int))> control{};
    msghdr header{nullptr, 0, &part, 1, control.data(), control.size(), 0};
};

}  // namespace

CardName::CardName(const std::string& name)
    : path_(socket_path(name)), socket_(make_socket(SOCK_NONBLOCK)) {
    if (use_path(connect, make_socket(SOCK_NONBLOCK), path_)) {
        throw std::runtime_error(
            fmt::format("a card named {} is running; choose another name, or use --attach", name));
    }
    if (errno == ECONNREFUSED) {
        unlink(path_.c_str());  // Its card was killed.
    }
    if (!use_path(bind, socket_, path_) || listen(socket_.get(), SOMAXCONN) != 0) {
        throw_errno("cannot make " + path_);
    }
}

CardName::~CardName() {
    unlink(path_.c_str());
}

void CardName::answer(const std::string& directory) const {
    while (const FileDescriptor caller{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        const std::vector<int> taps = tap_descriptors();
        const size_t size = taps.size() * sizeof(int);
        Message message(directory);
        cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        rights->cmsg_len = CMSG_LEN(size);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::copy_n(reinterpret_cast<const uint8_t*>(taps.data()), size, CMSG_DATA(rights));
        message.header.msg_controllen = taps.empty() ? 0 : CMSG_SPACE(size);
        if (is_own_user(caller)) {
            sendmsg(caller.get(), &message.header, MSG_NOSIGNAL | MSG_DONTWAIT);
        }
    }
}

std::string join_card(const std::string& name) {
    const std::string path = socket_path(name);
    const FileDescriptor connection = make_socket();
    for (auto waited = 0ms; !use_path(connect, connection, path) && waited < start_patience;
         waited += 20ms) {
        std::this_thread::sleep_for(20ms);
    }
    Message message(std::string(PATH_MAX, '\0'));
    const ssize_t size =
        is_own_user(connection) ? recvmsg(connection.get(), &message.header, 0) : 0;
    if (size <= 0) {
        throw std::runtime_error(fmt::format(
            "this user runs no card named {0}; start one with mlxq sim --name {0}", name));
    }
    message.text.resize(size);
    open_state(message.text);
    // The model looks for each TAP under the number that the card's own `mlxq sim` gave it.
    const std::vector<int> numbers = tap_descriptors();
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    for (size_t index = 0; rights != nullptr && index < numbers.size(); ++index) {
        const FileDescriptor tap(load<int>(CMSG_DATA(rights) + index * sizeof(int)));
        dup2(tap.get(), numbers[index]);
    }
    return message.text;
}

}  // namespace mlxq::sim
