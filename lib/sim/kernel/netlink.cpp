#include "kernel/netlink.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "kernel/command.h"
#include "kernel/netdev.h"
#include "kernel/sysfs.h"

namespace mlxq::sim {
namespace {

using Datagram = Netlink::Datagram;

constexpr uint32_t stand_in_sequence = 0x6d6c7871;

sockaddr_nl address_of(int socket) {
    sockaddr_nl address{};
    socklen_t size = sizeof address;
    getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
    return address;
}

void send_to_host(int socket, Bytes message) {
    const sockaddr_nl kernel{AF_NETLINK, 0, 0, 0};
    sendto(socket, message.data(), message.size(), 0, reinterpret_cast<const sockaddr*>(&kernel),
           sizeof kernel);
}

class Builder {
public:
    template <typename Body>
    Builder(uint16_t type, uint16_t flags, uint32_t sequence, const Body& body) {
        append(bytes_of(nlmsghdr{0, type, flags, sequence, 0}));
        append(bytes_of(body));
    }

    Builder& attribute(uint16_t type, Bytes value) {
        append(bytes_of(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type}));
        append(value);
        return *this;
    }

    Datagram finish() {
        store<uint32_t>(bytes_.data(), bytes_.size());
        return std::move(bytes_);
    }

private:
    void append(Bytes part) {
        const size_t at = bytes_.size();
        bytes_.resize(NLMSG_ALIGN(at + part.size()));
        std::ranges::copy(part, &bytes_[at]);
    }

    Datagram bytes_;
};

struct Request {
    explicit Request(Bytes message)
        : header(load<nlmsghdr>(message.data())), body(message.subspan(NLMSG_HDRLEN)) {}

    bool is_link() const {
        return header.nlmsg_type >= RTM_NEWLINK && header.nlmsg_type <= RTM_SETLINK;
    }

    // The attributes follow a structure of this type.
    template <typename Fixed>
    std::optional<Bytes> attribute(uint16_t type) const {
        for (size_t at = NLMSG_ALIGN(sizeof(Fixed)); at + sizeof(rtattr) <= body.size();) {
            const auto found = load<rtattr>(&body[at]);
            if (found.rta_len < sizeof found || at + found.rta_len > body.size()) {
                break;
            }
            if (found.rta_type == type) {
                return body.subspan(at, found.rta_len).subspan(sizeof found);
            }
            at += RTA_ALIGN(found.rta_len);
        }
        return std::nullopt;
    }

    // Link, address, neighbour and traffic-control messages all have the index at one offset.
    std::optional<unsigned> port() const {
        if (const auto name = is_link() ? attribute<ifinfomsg>(IFLA_IFNAME) : std::nullopt) {
            if (const auto named =
                    port_named(std::string(name->begin(), std::ranges::find(*name, 0)))) {
                return named;
            }
        }
        return port_with_index(load_prefix<ifinfomsg>(body).ifi_index);
    }

    nlmsghdr header;
    Bytes body;
};

std::vector<Bytes> split(Bytes datagram) {
    std::vector<Bytes> messages;
    while (datagram.size() >= sizeof(nlmsghdr)) {
        const size_t size = load<nlmsghdr>(datagram.data()).nlmsg_len;
        if (size < sizeof(nlmsghdr) || size > datagram.size()) {
            break;
        }
        messages.push_back(datagram.first(size));
        datagram = datagram.subspan(std::min<size_t>(NLMSG_ALIGN(size), datagram.size()));
    }
    return messages;
}

Datagram describe_link(unsigned port, uint32_t sequence) {
    const Interface& interface = run().interfaces[port];
    const bool up = run().has_carrier(port);
    const std::string name = interface_name(port);
    const ifinfomsg link{AF_UNSPEC,
                         0,
                         ARPHRD_ETHER,
                         static_cast<int>(interface_index(port)),
                         interface_flags(port) | (up ? IFF_LOWER_UP : 0),
                         0};
    return Builder(run().has_interface(port) ? RTM_NEWLINK : RTM_DELLINK, 0, sequence, link)
        .attribute(IFLA_IFNAME, {reinterpret_cast<const uint8_t*>(name.c_str()), name.size() + 1})
        .attribute(IFLA_ADDRESS, interface.mac)
        .attribute(IFLA_BROADCAST, broadcast_mac)
        .attribute(IFLA_MTU, bytes_of(interface.mtu.load()))
        .attribute(IFLA_MIN_MTU, bytes_of(run().card().min_mtu()))
        .attribute(IFLA_MAX_MTU, bytes_of(run().card().max_mtu()))
        .attribute(IFLA_TXQLEN, bytes_of(1000U))
        .attribute(IFLA_OPERSTATE, bytes_of<uint8_t>(up ? IF_OPER_UP : IF_OPER_DOWN))
        .finish();
}

Mac mac_in(const std::optional<Bytes>& attribute) {
    require(attribute && attribute->size() == sizeof(Mac));
    return load_prefix<Mac>(attribute.value_or(Bytes()));
}

void change_link(unsigned port, const Request& request) {
    if (const auto address = request.attribute<ifinfomsg>(IFLA_ADDRESS)) {
        set_mac(port, mac_in(address));
    }
    if (const auto mtu = request.attribute<ifinfomsg>(IFLA_MTU)) {
        set_mtu(port, load_prefix<uint32_t>(*mtu));
    }
    if (const auto link = load_prefix<ifinfomsg>(request.body);
        (link.ifi_flags | link.ifi_change) != 0) {
        const unsigned change = link.ifi_change != 0 ? link.ifi_change : ~0U;
        set_interface_flags(port, (link.ifi_flags & change) | (interface_flags(port) & ~change));
    }
}

Mac bridge_address(const Request& request) {
    const auto entry = load_prefix<ndmsg>(request.body);
    require(entry.ndm_family == AF_BRIDGE, EOPNOTSUPP);
    // An interface's own addresses do not age.
    require((entry.ndm_state & NUD_PERMANENT) != 0 ||
            (entry.ndm_state == 0 && request.header.nlmsg_type == RTM_NEWNEIGH));
    return mac_in(request.attribute<ndmsg>(NDA_LLADDR));
}

std::vector<Datagram> list_addresses(unsigned port, uint32_t sequence) {
    const ndmsg neighbour{AF_BRIDGE,     0,        0, static_cast<int>(interface_index(port)),
                          NUD_PERMANENT, NTF_SELF, 0};
    std::vector<Datagram> answers;
    for (const Mac& address : run().interfaces[port].extra_addresses()) {
        answers.push_back(Builder(RTM_NEWNEIGH, NLM_F_MULTI, sequence, neighbour)
                              .attribute(NDA_LLADDR, address)
                              .finish());
    }
    answers.push_back(Builder(NLMSG_DONE, NLM_F_MULTI, sequence, 0).finish());
    return answers;
}

std::vector<Datagram> serve(unsigned port, const Request& request) {
    const uint32_t sequence = request.header.nlmsg_seq;
    std::vector<Datagram> answers;
    int error = 0;
    try {
        const uint16_t type = request.header.nlmsg_type;
        require_interface(port, type != RTM_GETLINK && type != RTM_GETNEIGH);
        switch (type) {
        case RTM_GETNEIGH:
            return list_addresses(port, sequence);
        case RTM_GETLINK:
            answers.push_back(describe_link(port, sequence));
            break;
        case RTM_NEWLINK:
        case RTM_SETLINK:
            change_link(port, request);
            break;
        case RTM_NEWNEIGH:
            add_address(port, bridge_address(request),
                        (request.header.nlmsg_flags & NLM_F_EXCL) != 0);
            break;
        case RTM_DELNEIGH:
            remove_address(port, bridge_address(request));
            break;
        default:
            error = EOPNOTSUPP;
        }
    } catch (const Refusal& refusal) {
        error = refusal.error;
    }
    if (error != 0 || (request.header.nlmsg_flags & NLM_F_ACK) != 0) {
        answers.push_back(
            Builder(NLMSG_ERROR, NLM_F_CAPPED, sequence, nlmsgerr{-error, request.header})
                .finish());
    }
    return answers;
}

}  // namespace

bool Netlink::send(int socket, Bytes datagram) {
    const std::vector<Bytes> messages = split(datagram);
    if (std::ranges::none_of(messages,
                             [](Bytes message) { return Request(message).port().has_value(); })) {
        return false;
    }
    for (const Bytes message : messages) {
        const Request request(message);
        const auto port = request.port();
        if (!port) {
            send_to_host(socket, message);
            continue;
        }
        for (Datagram& reply : serve(*port, request)) {
            answer(socket, std::move(reply));
            // An unbound socket gets its port ID at its first send, so it is only known now.
            store(&answers_[socket].back()[offsetof(nlmsghdr, nlmsg_pid)],
                  address_of(socket).nl_pid);
        }
    }
    return true;
}

void Netlink::answer(int socket, Datagram datagram) {
    answers_[socket].push_back(std::move(datagram));
    send_to_host(socket, bytes_of(nlmsghdr{sizeof(nlmsghdr), NLMSG_NOOP, NLM_F_REQUEST | NLM_F_ACK,
                                           stand_in_sequence, 0}));
}

bool Netlink::stand_in_is_next(int socket, int flags) {
    struct {
        nlmsghdr header;
        nlmsgerr acknowledgement;
    } next{};
    return recv(socket, &next, sizeof next, MSG_PEEK | (flags & MSG_DONTWAIT)) == sizeof next &&
           next.header.nlmsg_type == NLMSG_ERROR && next.header.nlmsg_seq == stand_in_sequence &&
           next.acknowledgement.msg.nlmsg_type == NLMSG_NOOP;
}

Datagram Netlink::receive(int socket, bool peek) {
    std::deque<Datagram>& waiting = answers_[socket];
    require(!waiting.empty(), EAGAIN);
    Datagram datagram = waiting.front();
    if (!peek) {
        waiting.pop_front();
        recv(socket, nullptr, 0, MSG_DONTWAIT);
    }
    return datagram;
}

void Netlink::announce_link(unsigned port) {
    for (const auto& [socket, waiting] : answers_) {
        const sockaddr_nl address = address_of(socket);
        if (address.nl_family == AF_NETLINK && (address.nl_groups & RTMGRP_LINK) != 0) {
            answer(socket, describe_link(port, 0));
        }
    }
}

}  // namespace mlxq::sim
