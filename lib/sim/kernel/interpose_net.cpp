// Requests about the model's interfaces, by ioctl and by netlink. None reaches the host.
#include <sys/socket.h>

#include <linux/netlink.h>
#include <linux/sockios.h>

#include <cstdarg>

#include "kernel/interpose.h"
#include "kernel/netdev.h"

namespace mlxq::sim {
namespace {

constexpr ssize_t for_the_host = -2;

bool takes_ifreq(unsigned long request) {
    return (request >= SIOCGIFNAME && request <= SIOCWANDEV && request != SIOCGIFCONF &&
            request != SIOCGIFCOUNT) ||
           (request >= SIOCGIFMAP && request <= SIOCGHWTSTAMP) ||
           (request >= SIOCDEVPRIVATE && request <= SIOCDEVPRIVATE + 15);
}

// These cheap tests come first, so that a program that uses no model interface never starts the
// machine.
bool may_be_ours(const char* name) {
    return std::strncmp(name, "sim", 3) == 0 && intercepting();
}

bool may_be_ours(unsigned index) {
    return index - interface_index(0) < max_ports && intercepting();
}

ssize_t interface_ioctl(unsigned long request, ifreq& argument) {
    const bool by_index = request == SIOCGIFNAME;
    const auto index = static_cast<unsigned>(argument.ifr_ifindex);
    if (by_index ? !may_be_ours(index) : !may_be_ours(argument.ifr_name)) {
        return for_the_host;
    }
    return system_call([&](Machine::Access& machine) -> ssize_t {
        const auto port =
            by_index ? port_with_index(index)
                     : port_named({argument.ifr_name, strnlen(argument.ifr_name, IFNAMSIZ)});
        if (!port) {
            return for_the_host;
        }
        if (request == SIOCGIFHWADDR || request == SIOCGIFADDR || request == SIOCGIFNETMASK) {
            machine->join_wire();
        }
        machine->catch_up();
        netdev_ioctl(*port, request, argument);
        machine->announce_changes();
        return 0;
    });
}

ssize_t copy_out(const Netlink::Datagram& datagram, msghdr& message, int flags) {
    Bytes rest = datagram;
    for (const iovec& part : std::span(message.msg_iov, message.msg_iovlen)) {
        const size_t size = std::min(part.iov_len, rest.size());
        std::copy_n(rest.begin(), size, static_cast<uint8_t*>(part.iov_base));
        rest = rest.subspan(size);
    }
    if (message.msg_name != nullptr) {
        const sockaddr_nl kernel{AF_NETLINK, 0, 0, 0};
        std::memcpy(message.msg_name, &kernel,
                    std::min<size_t>(message.msg_namelen, sizeof kernel));
        message.msg_namelen = sizeof kernel;
    }
    message.msg_controllen = 0;
    message.msg_flags = rest.empty() ? 0 : MSG_TRUNC;
    return static_cast<ssize_t>(datagram.size() - ((flags & MSG_TRUNC) != 0 ? 0 : rest.size()));
}

ssize_t receive_netlink(int socket, msghdr& message, int flags) {
    if (!is_ours(socket, DescriptorKind::netlink)) {
        return for_the_host;
    }
    // This may block, so it runs without the machine's lock.
    if (const Machine::Inside inside; errno = 0, !Netlink::stand_in_is_next(socket, flags)) {
        return errno != 0 ? -1 : for_the_host;
    }
    return system_call([&](Machine::Access& machine) {
        return copy_out(machine->netlink().receive(socket, (flags & MSG_PEEK) != 0), message,
                        flags);
    });
}

}  // namespace

ssize_t send_netlink(int socket, Bytes datagram) {
    if (!is_ours(socket, DescriptorKind::netlink)) {
        return 0;
    }
    return system_call([&](Machine::Access& machine) {
        machine->catch_up();
        const bool taken = machine->netlink().send(socket, datagram);
        machine->announce_changes();
        return taken ? std::ssize(datagram) : 0;
    });
}

MLXQ_HOOK(int, ioctl, int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    if (is_ours(descriptor, DescriptorKind::device)) {
        return invoke_method(descriptor, request, argument);
    }
    const ssize_t result = takes_ifreq(request) && argument != nullptr
                               ? interface_ioctl(request, *static_cast<ifreq*>(argument))
                               : for_the_host;
    return result != for_the_host ? static_cast<int>(result)
                                  : MLXQ_REAL(ioctl)(descriptor, request, argument);
}

MLXQ_HOOK(unsigned, if_nametoindex, const char* name) {
    ifreq request{};
    std::string_view(name).copy(request.ifr_name, IFNAMSIZ - 1);
    return interface_ioctl(SIOCGIFINDEX, request) == 0 ? request.ifr_ifindex
                                                       : MLXQ_REAL(if_nametoindex)(name);
}

MLXQ_HOOK(char*, if_indextoname, unsigned index, char* name) {
    ifreq request{};
    request.ifr_ifindex = static_cast<int>(index);
    if (interface_ioctl(SIOCGIFNAME, request) != 0) {
        return MLXQ_REAL(if_indextoname)(index, name);
    }
    return static_cast<char*>(
        std::memcpy(name, request.ifr_name, std::strlen(request.ifr_name) + 1));
}

MLXQ_HOOK(int, socket, int domain, int type, int protocol) {
    const bool is_netlink = domain == AF_NETLINK && intercepting();
    // RDMA netlink would list the host's real cards. Without it, libibverbs and DPDK read sysfs.
    if (is_netlink && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    const int descriptor = MLXQ_REAL(socket)(domain, type, protocol);
    if (is_netlink && protocol == NETLINK_ROUTE && descriptor >= 0) {
        system_call([&](Machine::Access& machine) {
            machine->netlink().open(descriptor);
            mark(descriptor, DescriptorKind::netlink);
            return 0;
        });
    }
    return descriptor;
}

MLXQ_HOOK(ssize_t, sendto, int socket, const void* data, size_t size, int flags, const sockaddr* to,
          socklen_t to_size) {
    const ssize_t taken = send_netlink(socket, {static_cast<const uint8_t*>(data), size});
    return taken != 0 ? taken : MLXQ_REAL(sendto)(socket, data, size, flags, to, to_size);
}

MLXQ_HOOK(ssize_t, send, int socket, const void* data, size_t size, int flags) {
    return hook_sendto(socket, data, size, flags, nullptr, 0);
}

MLXQ_HOOK(ssize_t, sendmsg, int socket, const msghdr* message, int flags) {
    if (is_ours(socket, DescriptorKind::netlink)) {
        Netlink::Datagram datagram;
        for (const iovec& part : std::span(message->msg_iov, message->msg_iovlen)) {
            const auto* data = static_cast<const uint8_t*>(part.iov_base);
            datagram.insert(datagram.end(), data, data + part.iov_len);
        }
        if (const ssize_t taken = send_netlink(socket, datagram)) {
            return taken;
        }
    }
    return MLXQ_REAL(sendmsg)(socket, message, flags);
}

MLXQ_HOOK(ssize_t, recvmsg, int socket, msghdr* message, int flags) {
    const ssize_t size = receive_netlink(socket, *message, flags);
    return size != for_the_host ? size : MLXQ_REAL(recvmsg)(socket, message, flags);
}

MLXQ_HOOK(ssize_t, recvfrom, int socket, void* data, size_t room, int flags, sockaddr* from,
          socklen_t* from_size) {
    iovec part{data, room};
    msghdr message{from, from_size != nullptr ? *from_size : 0, &part, 1, nullptr, 0, 0};
    const ssize_t size = receive_netlink(socket, message, flags);
    if (size == for_the_host) {
        return MLXQ_REAL(recvfrom)(socket, data, room, flags, from, from_size);
    }
    if (from_size != nullptr) {
        *from_size = message.msg_namelen;
    }
    return size;
}

MLXQ_HOOK(ssize_t, recv, int socket, void* data, size_t room, int flags) {
    return hook_recvfrom(socket, data, room, flags, nullptr, nullptr);
}

MLXQ_HOOK(ssize_t, __recv_chk, int socket, void* data, size_t room, size_t limit, int flags) {
    return room > limit ? MLXQ_REAL(__recv_chk)(socket, data, room, limit, flags)
                        : hook_recv(socket, data, room, flags);
}

}  // namespace mlxq::sim
