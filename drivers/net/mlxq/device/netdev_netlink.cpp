// What only rtnetlink can ask of the port's interface.
#include <libmnl/libmnl.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

#include <memory>

#include "netdev.h"

namespace mlxq {
namespace {

// One request to the kernel. Its answer then takes its place in the buffer.
class NetlinkRequest {
public:
    template <typename Body>
    NetlinkRequest(uint16_t type, uint16_t flags, const Body& body) {
        mnl_nlmsg_put_header(buffer_);
        header()->nlmsg_type = type;
        header()->nlmsg_flags = NLM_F_REQUEST | flags;
        *static_cast<Body*>(mnl_nlmsg_put_extra_header(header(), sizeof body)) = body;
    }

    nlmsghdr* header() { return reinterpret_cast<nlmsghdr*>(buffer_); }

    // Returns 0 or an errno.
    int send() {
        const std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket(
            mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close);
        if (!socket || mnl_socket_sendto(socket.get(), header(), header()->nlmsg_len) < 0) {
            return errno;
        }
        const ssize_t length = mnl_socket_recvfrom(socket.get(), buffer_, sizeof buffer_);
        return length < 0 || mnl_cb_run(buffer_, length, 0, 0, nullptr, nullptr) < 0 ? errno : 0;
    }

private:
    alignas(nlmsghdr) char buffer_[8192] = {};
};

int note_max_mtu(const nlattr* attribute, void* result) {
    if (mnl_attr_get_type(attribute) == IFLA_MAX_MTU && mnl_attr_get_u32(attribute) != 0) {
        *static_cast<std::optional<unsigned>*>(result) = mnl_attr_get_u32(attribute);
    }
    return MNL_CB_OK;
}

}  // namespace

std::optional<unsigned> Netdev::max_mtu() const {
    NetlinkRequest request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = static_cast<int>(index_)});
    std::optional<unsigned> mtu;
    if (index_ != 0 && request.send() == 0) {
        mnl_attr_parse(request.header(), sizeof(ifinfomsg), note_max_mtu, &mtu);
    }
    return mtu;
}

int Netdev::change_address(const Mac& address, bool add) const {
    NetlinkRequest request(add ? RTM_NEWNEIGH : RTM_DELNEIGH,
                           NLM_F_ACK | (add ? NLM_F_CREATE | NLM_F_EXCL : 0),
                           ndmsg{
                               .ndm_family = PF_BRIDGE,
                               .ndm_ifindex = static_cast<int>(index_),
                               .ndm_state = NUD_NOARP | NUD_PERMANENT,
                               .ndm_flags = NTF_SELF,
                           });
    mnl_attr_put(request.header(), NDA_LLADDR, address.size(), address.data());
    return request.send();
}

}  // namespace mlxq
