#include "selftest/interface.h"

#include <libmnl/libmnl.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <sys/ioctl.h>

#include <cstring>
#include <functional>
#include <stdexcept>

#include "host/pci_function.h"
#include "selftest/protocol.h"
#include "system_call.h"

namespace mlxq::selftest {
namespace {

// Runs every step even if some fail, and returns the failures' messages.
std::vector<std::string> failures_of(const std::vector<std::function<void()>>& steps) {
    std::vector<std::string> failures;
    for (const auto& step : steps) {
        try {
            step();
        } catch (const std::exception& failure) {
            failures.emplace_back(failure.what());
        }
    }
    return failures;
}

}  // namespace

Interface::Interface(std::string name, bool is_vf) : Interface(std::move(name)) {
    is_vf_ = is_vf;
    for (std::string& upper : interfaces_above(name_)) {
        above_.push_back(Interface(std::move(upper)));
    }
}

Interface::Interface(std::string name)
    : name_(std::move(name)),
      socket_(own_or_throw(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")),
      flags_(ask(SIOCGIFFLAGS, "read the flags")),
      mtu_(ask(SIOCGIFMTU, "read the MTU")),
      mac_(ask(SIOCGIFHWADDR, "read the address")) {}

ifreq Interface::ask(unsigned long request, const std::string& action, ifreq data) const {
    name_.copy(data.ifr_name, IFNAMSIZ - 1);
    if (ioctl(socket_.get(), request, &data) != 0) {
        const int code = errno;
        throw std::runtime_error("cannot " + action + " of " + name_ + ": " + std::strerror(code) +
                                 (code == EPERM ? "; that needs CAP_NET_ADMIN, so use sudo" : ""));
    }
    return data;
}

void Interface::set_flags(unsigned mask, unsigned values, const std::string& action) const {
    ifreq data = ask(SIOCGIFFLAGS, action);
    data.ifr_flags = (data.ifr_flags & ~mask) | (values & mask);
    ask(SIOCSIFFLAGS, action, data);
}

void Interface::bring_up() const {
    set_flags(IFF_UP, IFF_UP, "change the state");
}

bool Interface::has_link() const {
    return (ask(SIOCGIFFLAGS, "read the flags").ifr_flags & IFF_RUNNING) != 0;
}

// This does what `bridge fdb del ADDRESS dev INTERFACE self` does. Usually there is no such
// address, so the answer is not read.
void Interface::remove_added_addresses() const {
    const FileDescriptor netlink =
        own_or_throw(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "netlink");
    for (const Mac& address : {spare_mac, group_mac}) {
        alignas(nlmsghdr) char buffer[128] = {};
        nlmsghdr* header = mnl_nlmsg_put_header(buffer);
        header->nlmsg_type = RTM_DELNEIGH;
        header->nlmsg_flags = NLM_F_REQUEST;
        auto& entry = *static_cast<ndmsg*>(mnl_nlmsg_put_extra_header(header, sizeof(ndmsg)));
        entry.ndm_family = PF_BRIDGE;
        entry.ndm_ifindex = ask(SIOCGIFINDEX, "read the index").ifr_ifindex;
        entry.ndm_state = NUD_PERMANENT;
        entry.ndm_flags = NTF_SELF;
        mnl_attr_put(header, NDA_LLADDR, address.size(), address.data());
        if (send(netlink.get(), header, header->nlmsg_len, 0) < 0) {
            throw_errno("cannot remove the added addresses of " + name_);
        }
    }
}

void Interface::restore_mtu() const {
    const std::string action = "restore the MTU " + std::to_string(mtu_.ifr_mtu);
    if (ask(SIOCGIFMTU, action).ifr_mtu != mtu_.ifr_mtu) {
        ask(SIOCSIFMTU, action, mtu_);
    }
}

// Only what differs is set, as setting an MTU or an address can bounce the link.
std::vector<std::string> Interface::restore() const {
    const auto addresses = [&] {
        if (is_vf_) {
            remove_added_addresses();
        }
        const std::string action = "restore the MAC address";
        const ifreq now = ask(SIOCGIFHWADDR, action);
        if (std::memcmp(now.ifr_hwaddr.sa_data, mac_.ifr_hwaddr.sa_data, sizeof(Mac)) != 0) {
            ask(SIOCSIFHWADDR, action, mac_);
        }
    };
    const auto flags = [&] {
        set_flags(IFF_UP | IFF_PROMISC | IFF_ALLMULTI, flags_.ifr_flags, "restore the state");
    };
    return failures_of({addresses, [&] { restore_mtu(); }, flags});
}

std::vector<std::string> Interface::restore_those_above() const {
    std::vector<std::function<void()>> steps;
    steps.reserve(above_.size());
    for (const Interface& upper : above_) {
        steps.emplace_back([&upper] { upper.restore_mtu(); });
    }
    return failures_of(steps);
}

}  // namespace mlxq::selftest
