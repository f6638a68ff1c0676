#include "netdev.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/error.h"
#include "host/file_descriptor.h"
#include "host/problems.h"

namespace mlxq {
namespace {

// The kernel writes as many statistics as it has now, which may be more than it just said.
constexpr unsigned statistics_slack = 4096;

uint32_t speeds_of(const uint32_t* modes, unsigned words) {
    struct Run {
        unsigned first, last;
        uint32_t speed;
    };
    // ethdev names these two since DPDK 23.03 and 25.11. Modes past 92 are newer than Linux 6.1.
    constexpr uint32_t speed_400g = RTE_BIT32(16);
    constexpr uint32_t speed_800g = RTE_BIT32(17);
#define MODE(name) ETHTOOL_LINK_MODE_##name##_Full_BIT
    constexpr Run runs[] = {
        {MODE(1000baseT), MODE(1000baseT), RTE_ETH_LINK_SPEED_1G},
        {MODE(1000baseKX), MODE(1000baseKX), RTE_ETH_LINK_SPEED_1G},
        {MODE(1000baseX), MODE(1000baseX), RTE_ETH_LINK_SPEED_1G},
        {MODE(10000baseT), MODE(10000baseT), RTE_ETH_LINK_SPEED_10G},
        {MODE(10000baseKX4), MODE(10000baseKR), RTE_ETH_LINK_SPEED_10G},
        {MODE(10000baseCR), MODE(10000baseER), RTE_ETH_LINK_SPEED_10G},
        {MODE(20000baseMLD2), MODE(20000baseKR2), RTE_ETH_LINK_SPEED_20G},
        {MODE(25000baseCR), MODE(25000baseSR), RTE_ETH_LINK_SPEED_25G},
        {MODE(40000baseKR4), MODE(40000baseLR4), RTE_ETH_LINK_SPEED_40G},
        {MODE(50000baseCR2), MODE(50000baseKR2), RTE_ETH_LINK_SPEED_50G},
        {MODE(50000baseSR2), MODE(50000baseSR2), RTE_ETH_LINK_SPEED_50G},
        {MODE(50000baseKR), MODE(50000baseDR), RTE_ETH_LINK_SPEED_50G},
        {MODE(56000baseKR4), MODE(56000baseLR4), RTE_ETH_LINK_SPEED_56G},
        {MODE(100000baseKR4), MODE(100000baseLR4_ER4), RTE_ETH_LINK_SPEED_100G},
        {MODE(100000baseKR2), MODE(100000baseDR2), RTE_ETH_LINK_SPEED_100G},
        {MODE(100000baseKR), MODE(100000baseDR), RTE_ETH_LINK_SPEED_100G},
        {MODE(200000baseKR4), MODE(200000baseCR4), RTE_ETH_LINK_SPEED_200G},
        {MODE(200000baseKR2), MODE(200000baseCR2), RTE_ETH_LINK_SPEED_200G},
        {103, 108, RTE_ETH_LINK_SPEED_200G},
        {MODE(400000baseKR8), MODE(400000baseCR8), speed_400g},
        {MODE(400000baseKR4), MODE(400000baseCR4), speed_400g},
        {109, 114, speed_400g},
        {93, 98, speed_800g},
        {115, 120, speed_800g},
    };
#undef MODE
    uint32_t speeds = 0;
    for (const Run& run : runs) {
        for (unsigned bit = run.first; bit <= run.last && bit / 32 < words; ++bit) {
            speeds |= (modes[bit / 32] >> bit % 32 & 1) != 0 ? run.speed : 0;
        }
    }
    return speeds;
}

// An ethtool command that ends in an array.
template <typename Command>
class Sized {
public:
    Sized(uint32_t name, size_t array_size) : words_((sizeof(Command) + array_size) / 8 + 1) {
        get()->cmd = name;
    }
    Command* get() { return reinterpret_cast<Command*>(words_.data()); }
    Command* operator->() { return get(); }

private:
    std::vector<uint64_t> words_;
};

}  // namespace

void throw_netdev_error(int code, const char* action) {
    const std::string remedy = code == EPERM ? "; " + problem::no_net_admin().line()
                               : code == ENODEV
                                   ? "; the port's interface is not in this network namespace"
                                   : "";
    throw Error(code, "cannot %s: %s%s", action, strerror(code), remedy.c_str());
}

int Netdev::ask(unsigned long request, ifreq& data) const {
    if (index_ == 0 || if_indextoname(index_, data.ifr_name) == nullptr) {
        return ENODEV;
    }
    const FileDescriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return socket.get() >= 0 && ioctl(socket.get(), request, &data) == 0 ? 0 : errno;
}

int Netdev::ethtool(void* command) const {
    ifreq data{};
    data.ifr_data = static_cast<char*>(command);
    return ask(SIOCETHTOOL, data);
}

std::optional<rte_ether_addr> Netdev::mac() const {
    ifreq data{};
    if (ask(SIOCGIFHWADDR, data) != 0) {
        return {};
    }
    rte_ether_addr address{};
    std::memcpy(&address, data.ifr_hwaddr.sa_data, sizeof address);
    return address;
}

std::optional<unsigned> Netdev::mtu() const {
    ifreq data{};
    return ask(SIOCGIFMTU, data) == 0 ? std::optional<unsigned>(data.ifr_mtu) : std::nullopt;
}

void Netdev::set_mtu(unsigned mtu) const {
    if (mtu == this->mtu().value_or(RTE_ETHER_MTU)) {
        return;  // Needs no privilege.
    }
    ifreq data{};
    data.ifr_mtu = mtu;
    if (const int code = ask(SIOCSIFMTU, data)) {
        throw_netdev_error(code, ("set the MTU to " + std::to_string(mtu)).c_str());
    }
}

std::optional<unsigned> Netdev::flags() const {
    ifreq data{};
    return ask(SIOCGIFFLAGS, data) == 0 ? std::optional<unsigned>(uint16_t(data.ifr_flags))
                                        : std::nullopt;
}

void Netdev::set_flag(unsigned flag, bool on, const char* action) const {
    ifreq data{};
    int code = ask(SIOCGIFFLAGS, data);
    if (code == 0 && ((data.ifr_flags & flag) != 0) != on) {
        data.ifr_flags ^= flag;
        code = ask(SIOCSIFFLAGS, data);
    }
    if (code != 0) {
        throw_netdev_error(code, action);
    }
}

// The first call only learns the length of the kernel's three masks.
LinkSettings Netdev::link_settings() const {
    Sized<ethtool_link_settings> command(ETHTOOL_GLINKSETTINGS, 3 * sizeof(uint32_t) * INT8_MAX);
    if (ethtool(command.get()) != 0) {
        return {};
    }
    command->link_mode_masks_nwords = -command->link_mode_masks_nwords;
    if (ethtool(command.get()) != 0 || command->link_mode_masks_nwords <= 0) {
        return {};
    }
    return {
        .speed = command->speed != 0 ? command->speed : RTE_ETH_SPEED_NUM_UNKNOWN,
        .supported_speeds = speeds_of(command->link_mode_masks, command->link_mode_masks_nwords),
        .full_duplex = command->duplex != DUPLEX_HALF,
        .autonegotiates = command->autoneg != AUTONEG_DISABLE,
    };
}

// Some programs give up on any error here but ENOTSUP.
rte_eth_fc_conf Netdev::pause() const {
    ethtool_pauseparam command{.cmd = ETHTOOL_GPAUSEPARAM};
    if (const int code = ethtool(&command)) {
        throw Error(ENOTSUP, "cannot read the pause settings: %s", strerror(code));
    }
    rte_eth_fc_conf pause{};
    pause.autoneg = command.autoneg;
    pause.mode = command.rx_pause != 0
                     ? (command.tx_pause != 0 ? RTE_ETH_FC_FULL : RTE_ETH_FC_RX_PAUSE)
                     : (command.tx_pause != 0 ? RTE_ETH_FC_TX_PAUSE : RTE_ETH_FC_NONE);
    return pause;
}

void Netdev::set_pause(const rte_eth_fc_conf& pause) const {
    const rte_eth_fc_conf now = this->pause();
    ethtool_pauseparam command{
        .cmd = ETHTOOL_SPAUSEPARAM,
        .autoneg = pause.autoneg,
        .rx_pause = pause.mode == RTE_ETH_FC_FULL || pause.mode == RTE_ETH_FC_RX_PAUSE,
        .tx_pause = pause.mode == RTE_ETH_FC_FULL || pause.mode == RTE_ETH_FC_TX_PAUSE,
    };
    if (now.mode != pause.mode || now.autoneg != pause.autoneg) {
        if (const int code = ethtool(&command)) {
            throw_netdev_error(code, "change the pause settings");
        }
    }
}

rte_eth_dev_module_info Netdev::module_info() const {
    ethtool_modinfo command{.cmd = ETHTOOL_GMODULEINFO};
    if (const int code = ethtool(&command)) {
        throw_netdev_error(code, "identify the port's module");
    }
    return {command.type, command.eeprom_len};  // ethdev numbers the types as ethtool does.
}

void Netdev::read_module(unsigned offset, std::span<uint8_t> bytes) const {
    if (const unsigned size = module_info().eeprom_len; offset + bytes.size() > size) {
        throw Error(EINVAL, "cannot read %zu bytes at offset %u: the module's EEPROM has %u",
                    bytes.size(), offset, size);
    }
    Sized<ethtool_eeprom> command(ETHTOOL_GMODULEEEPROM, bytes.size());
    command->offset = offset;
    command->len = bytes.size();
    if (const int code = ethtool(command.get())) {
        throw_netdev_error(code, "read the module's EEPROM");
    }
    std::memcpy(bytes.data(), command->data, bytes.size());
}

unsigned Netdev::statistic_count() const {
    ethtool_drvinfo command{.cmd = ETHTOOL_GDRVINFO};
    return ethtool(&command) == 0 ? command.n_stats : 0;
}

std::vector<uint64_t> Netdev::statistics() const {
    const unsigned count = statistic_count();
    Sized<ethtool_stats> command(ETHTOOL_GSTATS, (count + statistics_slack) * sizeof(uint64_t));
    command->n_stats = count;
    if (count == 0 || ethtool(command.get()) != 0) {
        return {};
    }
    return {command->data, command->data + command->n_stats};
}

std::vector<std::string> Netdev::statistic_names() const {
    const unsigned count = statistic_count();
    Sized<ethtool_gstrings> command(ETHTOOL_GSTRINGS, (count + statistics_slack) * ETH_GSTRING_LEN);
    command->string_set = ETH_SS_STATS;
    command->len = count;
    std::vector<std::string> names;
    if (count != 0 && ethtool(command.get()) == 0) {
        for (size_t index = 0; index < command->len; ++index) {
            const auto* name = reinterpret_cast<char*>(command->data) + index * ETH_GSTRING_LEN;
            names.emplace_back(name, strnlen(name, ETH_GSTRING_LEN));
        }
    }
    return names;
}

}  // namespace mlxq
