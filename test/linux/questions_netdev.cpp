// The questions about the network interface: ioctls, ethtool and rtnetlink.
#include <fmt/format.h>
#include <libmnl/libmnl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include <array>
#include <cstring>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "questions.h"

namespace {

using Mac = std::array<uint8_t, 6>;
constexpr Mac unicast{2, 0, 0, 0, 7, 7};
constexpr Mac multicast{3, 0, 0, 0, 7, 7};

std::string hex(const void* bytes, size_t size) {
    return fmt::format("{:02x}",
                       fmt::join(std::span(static_cast<const uint8_t*>(bytes), size), ""));
}

// An ethtool command, with room for the array that follows it.
template <typename Command>
struct Sized {
    explicit Sized(const Command& first) { std::memcpy(words.data(), &first, sizeof first); }
    Command* operator->() { return reinterpret_cast<Command*>(words.data()); }

    std::vector<uint64_t> words = std::vector<uint64_t>(1 << 16);
};

struct Netdev {
    int ask(unsigned long request, ifreq& data) const {
        name.copy(data.ifr_name, IFNAMSIZ - 1);
        const int any = socket(AF_INET, SOCK_DGRAM, 0);
        const int error = ioctl(any, request, &data) == 0 ? 0 : errno;
        close(any);
        return error;
    }

    ifreq get(unsigned long request) const {
        ifreq data{};
        need(ask(request, data) == 0, "ask about the interface");
        return data;
    }

    int set_flags(unsigned flags) const {
        ifreq data{};
        data.ifr_flags = static_cast<short>(flags);
        return ask(SIOCSIFFLAGS, data);
    }

    unsigned flags() const { return static_cast<uint16_t>(get(SIOCGIFFLAGS).ifr_flags); }

    int give_address(unsigned long request, sa_family_t family, const Mac& address) const {
        ifreq data{};
        data.ifr_hwaddr.sa_family = family;
        std::memcpy(data.ifr_hwaddr.sa_data, address.data(), address.size());
        return ask(request, data);
    }

    int ethtool(void* command) const {
        ifreq data{};
        data.ifr_data = static_cast<char*>(command);
        return ask(SIOCETHTOOL, data);
    }

    // Says the errno, or else what `describe` makes of the answered command.
    template <typename Command, typename Describe>
    void ask_ethtool(const std::string& question, const Command& first, Describe describe) const {
        Sized command(first);
        const int error = ethtool(command.words.data());
        say("ethtool " + question, error != 0 ? outcome(error) : describe(command));
    }

    int index() const { return get(SIOCGIFINDEX).ifr_ifindex; }

    std::string name;
};

using Listener = std::function<void(const nlmsghdr*)>;

// Sends a request with at most one attribute, passes on each answer, and returns the errno.
template <typename Body>
int rtnetlink(uint16_t type, uint16_t flags, const Body& body, uint16_t attribute = 0,
              std::span<const uint8_t> value = {}, Listener listener = {}) {
    std::vector<char> buffer(32768);
    nlmsghdr* header = mnl_nlmsg_put_header(buffer.data());
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    std::memcpy(mnl_nlmsg_put_extra_header(header, sizeof body), &body, sizeof body);
    if (attribute != 0) {
        mnl_attr_put(header, attribute, value.size(), value.data());
    }
    const auto socket = needed(mnl_socket_open(NETLINK_ROUTE), mnl_socket_close);
    need(mnl_socket_sendto(socket.get(), header, header->nlmsg_len) > 0, "send to rtnetlink");
    const mnl_cb_t pass_on = [](const nlmsghdr* message, void* to) {
        (*static_cast<Listener*>(to))(message);
        return MNL_CB_OK;
    };
    int result = MNL_CB_OK;
    while (result == MNL_CB_OK) {
        const ssize_t size = mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size());
        need(size > 0, "hear from rtnetlink");
        result = mnl_cb_run(buffer.data(), size, 0, 0, pass_on, &listener);
    }
    return result == MNL_CB_ERROR ? errno : 0;
}

template <typename Body>
std::string attribute_of(const nlmsghdr* message, uint16_t type) {
    const auto* each =
        static_cast<const nlattr*>(mnl_nlmsg_get_payload_offset(message, sizeof(Body)));
    for (; each < mnl_nlmsg_get_payload_tail(message); each = mnl_attr_next(each)) {
        if (mnl_attr_get_type(each) == type) {
            return hex(mnl_attr_get_payload(each), mnl_attr_get_payload_len(each));
        }
    }
    return "none";
}

void ask_rtnetlink_about_link(const Netdev& netdev) {
    const Listener describe = [](const nlmsghdr* message) {
        const auto* link = static_cast<const ifinfomsg*>(mnl_nlmsg_get_payload(message));
        say("link flags", fmt::format("{:#x}, type {}", link->ifi_flags, link->ifi_type));
        for (const uint16_t type : {IFLA_IFNAME, IFLA_ADDRESS, IFLA_BROADCAST, IFLA_MTU,
                                    IFLA_MIN_MTU, IFLA_MAX_MTU, IFLA_TXQLEN, IFLA_OPERSTATE}) {
            say(fmt::format("link attribute {}", type), attribute_of<ifinfomsg>(message, type));
        }
    };
    say("link", outcome(rtnetlink(RTM_GETLINK, 0, ifinfomsg{.ifi_index = netdev.index()}, 0, {},
                                  describe)));
}

void ask_about_module(const Netdev& netdev) {
    netdev.ask_ethtool("module", ethtool_modinfo{ETHTOOL_GMODULEINFO}, [](auto& module) {
        return fmt::format("type {}, {} bytes", module->type, module->eeprom_len);
    });
    for (const auto& [offset, size] :
         {std::pair{0U, 0U}, {0, 4}, {120, 48}, {250, 12}, {380, 8}, {636, 4}, {636, 5}}) {
        netdev.ask_ethtool(fmt::format("module bytes {}+{}", offset, size),
                           ethtool_eeprom{ETHTOOL_GMODULEEEPROM, 0, offset, size},
                           [](auto& read) { return hex(read->data, read->len); });
    }
}

// Only the addresses that these questions add are listed, as an IP stack adds its own.
std::string extra_addresses(const Netdev& netdev) {
    std::multiset<std::string> found;
    const ifinfomsg all{.ifi_family = AF_BRIDGE, .ifi_index = netdev.index()};
    rtnetlink(RTM_GETNEIGH, NLM_F_DUMP, all, 0, {}, [&](const nlmsghdr* message) {
        if (const std::string mac = attribute_of<ndmsg>(message, NDA_LLADDR);
            mac.ends_with("0707")) {
            found.insert(mac);
        }
    });
    return fmt::format("[{}]", fmt::join(found, " "));
}

void ask_about_address_lists(const Netdev& netdev) {
    unsigned step = 0;
    const auto report = [&](const std::string& name, int error) {
        say(fmt::format("addresses {}, {}", ++step, name),
            fmt::format("{}, then {}", outcome(error), extra_addresses(netdev)));
    };
    const auto fdb = [&](const char* name, uint16_t type, uint16_t flags,
                         std::span<const uint8_t> mac, uint16_t state = NUD_PERMANENT) {
        const ndmsg entry{AF_BRIDGE, 0, 0, netdev.index(), state, NTF_SELF, 0};
        report(name, rtnetlink(type, flags, entry, NDA_LLADDR, mac));
    };
    const auto by_ioctl = [&](const char* name, unsigned long request, const Mac& mac,
                              sa_family_t family = AF_UNSPEC) {
        report(name, netdev.give_address(request, family, mac));
    };
    for (const Mac& mac : {unicast, multicast}) {
        fdb("add", RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_EXCL, mac);
        fdb("add exclusively again", RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_EXCL, mac);
        fdb("add again", RTM_NEWNEIGH, NLM_F_CREATE, mac);
        fdb("delete", RTM_DELNEIGH, 0, mac);
        fdb("delete again", RTM_DELNEIGH, 0, mac);
    }
    fdb("add half an address", RTM_NEWNEIGH, NLM_F_CREATE, std::span(unicast).first(3));
    fdb("delete one that ages", RTM_DELNEIGH, 0, unicast, NUD_REACHABLE);
    fdb("add one that ages", RTM_NEWNEIGH, NLM_F_CREATE, unicast, NUD_REACHABLE);
    by_ioctl("join in the wrong family", SIOCADDMULTI, multicast, ARPHRD_ETHER);
    by_ioctl("join", SIOCADDMULTI, multicast);
    by_ioctl("join again", SIOCADDMULTI, multicast);
    by_ioctl("leave", SIOCDELMULTI, multicast);
    by_ioctl("leave again", SIOCDELMULTI, multicast);
}

void ask_for_macs(const Netdev& netdev) {
    Mac first{};
    std::memcpy(first.data(), netdev.get(SIOCGIFHWADDR).ifr_hwaddr.sa_data, first.size());
    say("set MAC in the wrong family", outcome(netdev.give_address(SIOCSIFHWADDR, AF_INET, first)));
    const ifinfomsg link{.ifi_index = netdev.index()};
    say("set half a MAC",
        outcome(rtnetlink(RTM_SETLINK, 0, link, IFLA_ADDRESS, std::span(first).first(3))));
    for (const Mac& mac : {Mac{}, multicast, unicast, first}) {
        const std::string name = "set MAC " + hex(mac.data(), mac.size());
        say(name, outcome(netdev.give_address(SIOCSIFHWADDR, ARPHRD_ETHER, mac)));
        say(name + " by rtnetlink", outcome(rtnetlink(RTM_SETLINK, 0, link, IFLA_ADDRESS, mac)));
    }
}

std::string describe_pause(Sized<ethtool_pauseparam>& pause) {
    return fmt::format("autoneg {}, rx {}, tx {}", pause->autoneg, pause->rx_pause,
                       pause->tx_pause);
}

}  // namespace

int set_mtu(const std::string& interface, int mtu) {
    ifreq data{};
    data.ifr_mtu = mtu;
    return Netdev{interface}.ask(SIOCSIFMTU, data);
}

void set_interface_up(const std::string& interface, bool up) {
    const Netdev netdev{interface};
    need(netdev.set_flags(up ? netdev.flags() | IFF_UP : netdev.flags() & ~IFF_UP) == 0,
         "set the interface's flags");
    for (unsigned tries = 0; ((netdev.flags() & IFF_RUNNING) != 0) != up; ++tries) {
        need(tries < 6000, "wait for the carrier");
        usleep(10000);
    }
}

void ask_about_link(const std::string& interface) {
    const Netdev netdev{interface};
    say("flags", fmt::format("{:#x}", netdev.flags()));
    say("MTU", std::to_string(netdev.get(SIOCGIFMTU).ifr_mtu));
    const sockaddr address = netdev.get(SIOCGIFHWADDR).ifr_hwaddr;
    say("MAC", hex(&address, sizeof address.sa_family + sizeof(Mac)));
    ask_rtnetlink_about_link(netdev);
    netdev.ask_ethtool("link", ethtool_value{ETHTOOL_GLINK},
                       [](auto& link) { return std::to_string(link->data); });
    netdev.ask_ethtool("pause", ethtool_pauseparam{ETHTOOL_GPAUSEPARAM}, describe_pause);
    netdev.ask_ethtool("old settings", ethtool_cmd{ETHTOOL_GSET}, [](auto& link) {
        return fmt::format("speed {}, duplex {}, autoneg {}", link->speed, link->duplex,
                           link->autoneg);
    });
    Sized link(ethtool_link_settings{ETHTOOL_GLINKSETTINGS});
    say("ethtool handshake", outcome(netdev.ethtool(link.words.data())));
    link->link_mode_masks_nwords = static_cast<int8_t>(-link->link_mode_masks_nwords);
    need(netdev.ethtool(link.words.data()) == 0, "get the link's settings");
    say("ethtool settings",
        fmt::format("speed {}, duplex {}, autoneg {}", link->speed, link->duplex, link->autoneg));
    say("ethtool connector", std::to_string(link->port));
    say("ethtool supported modes", hex(link->link_mode_masks, 3 * sizeof(uint32_t)));
}

void ask_about_statistics(const std::string& interface) {
    const Netdev netdev{interface};
    Sized driver(ethtool_drvinfo{ETHTOOL_GDRVINFO});
    Sized names(ethtool_gstrings{ETHTOOL_GSTRINGS, ETH_SS_STATS});
    Sized values(ethtool_stats{ETHTOOL_GSTATS});
    need(netdev.ethtool(driver.words.data()) == 0 && netdev.ethtool(names.words.data()) == 0 &&
             netdev.ethtool(values.words.data()) == 0,
         "get the statistics");
    say("ethtool driver",
        fmt::format("{}, {}, {}", +driver->driver, +driver->fw_version, +driver->bus_info));
    netdev.ask_ethtool("counts agree", ethtool_sset_info{ETHTOOL_GSSET_INFO, 0, 1 << ETH_SS_STATS},
                       [&](auto& sets) {
                           const std::set<uint32_t> counts{sets->data[0], driver->n_stats,
                                                           names->len, values->n_stats};
                           return fmt::format("{}", counts.size() == 1);
                       });
    for (size_t index = 0; index < names->len; ++index) {
        const auto* name = reinterpret_cast<const char*>(names->data) + index * ETH_GSTRING_LEN;
        say(fmt::format("statistic {:.32}", name), "exists");
    }
    const auto succeeded = [](auto&) { return outcome(0); };
    netdev.ask_ethtool("unknown names", ethtool_gstrings{ETHTOOL_GSTRINGS, 99}, succeeded);
    say("ethtool with no command", outcome(netdev.ethtool(nullptr)));
    ifreq data{};
    say("IP address", outcome(netdev.ask(SIOCGIFADDR, data)));
}

// The settings end as they began.
void ask_for_changes(const std::string& interface) {
    const Netdev netdev{interface};
    for (const int mtu : {-1, 0, 67, 9978, 9979, 1500}) {
        say(fmt::format("set MTU {}", mtu), outcome(set_mtu(interface, mtu)));
    }
    const unsigned first = netdev.flags();
    for (unsigned flag = IFF_BROADCAST; flag <= IFF_DYNAMIC; flag <<= 1) {
        const int error = netdev.set_flags(first ^ flag);
        say(fmt::format("flip flag {:#x}", flag),
            fmt::format("{}, then {:#x}", outcome(error), netdev.flags()));
    }
    netdev.set_flags(first);
    for (const auto& [autoneg, rx, tx] :
         {std::array{1U, 1U, 1U}, {0, 0, 1}, {0, 1, 0}, {0, 1, 1}}) {
        const std::string name = fmt::format("pause {}{}{}", autoneg, rx, tx);
        netdev.ask_ethtool("set " + name, ethtool_pauseparam{ETHTOOL_SPAUSEPARAM, autoneg, rx, tx},
                           describe_pause);
        netdev.ask_ethtool("after " + name, ethtool_pauseparam{ETHTOOL_GPAUSEPARAM},
                           describe_pause);
    }
    netdev.ask_ethtool("unknown command", ethtool_value{0xfff}, [](auto&) { return outcome(0); });
    ask_for_macs(netdev);
    ask_about_address_lists(netdev);
    ask_about_module(netdev);
}
