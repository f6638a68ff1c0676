#include "vport.h"

#include <libmnl/libmnl.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include <memory>

#include "base/error.h"

namespace mlxq {

Vport::~Vport() {
    guarded("VF", [&] { admit({}, false, false); });
}

// As `bridge fdb add ADDRESS dev INTERFACE self` does. Returns 0 or an errno.
int Vport::change_address(const Mac& address, bool add) const {
    alignas(nlmsghdr) char buffer[1024] = {};
    nlmsghdr* header = mnl_nlmsg_put_header(buffer);
    header->nlmsg_type = add ? RTM_NEWNEIGH : RTM_DELNEIGH;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | (add ? NLM_F_CREATE | NLM_F_EXCL : 0);
    *static_cast<ndmsg*>(mnl_nlmsg_put_extra_header(header, sizeof(ndmsg))) = {
        .ndm_family = PF_BRIDGE,
        .ndm_ifindex = static_cast<int>(netdev_.index()),
        .ndm_state = NUD_NOARP | NUD_PERMANENT,
        .ndm_flags = NTF_SELF,
    };
    mnl_attr_put(header, NDA_LLADDR, address.size(), address.data());

    const std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket(
        mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close);
    if (!socket || mnl_socket_sendto(socket.get(), header, header->nlmsg_len) < 0) {
        return errno;
    }
    const ssize_t length = mnl_socket_recvfrom(socket.get(), buffer, sizeof buffer);
    return length < 0 || mnl_cb_run(buffer, length, 0, 0, nullptr, nullptr) < 0 ? errno : 0;
}

void Vport::want_flag(unsigned flag, bool wanted, const char* action) {
    const bool raised = (raised_flags_ & flag) != 0;
    if (wanted != raised && (raised || (netdev_.flags().value_or(0) & flag) == 0)) {
        netdev_.set_flag(flag, wanted, action);
        raised_flags_ ^= flag;
    }
}

void Vport::admit(const std::set<Mac>& addresses, bool promiscuous, bool all_multicast) {
    for (auto address = added_.begin(); address != added_.end();) {
        if (addresses.contains(*address)) {
            ++address;
        } else {
            change_address(*address, false);
            address = added_.erase(address);
        }
    }
    for (const Mac& address : addresses) {
        const int code = added_.contains(address) ? 0 : change_address(address, true);
        if (code == 0) {
            added_.insert(address);
        } else if (code != EEXIST) {
            throw_netdev_error(code, "add a MAC address to the VF");
        }
    }
    want_flag(IFF_PROMISC, promiscuous, "change the VF's promiscuous mode");
    want_flag(IFF_ALLMULTI, all_multicast, "change the VF's all-multicast mode");
}

}  // namespace mlxq
