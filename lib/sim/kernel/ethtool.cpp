#include <linux/ethtool.h>

#include "card/module.h"
#include "kernel/command.h"
#include "kernel/netdev.h"
#include "kernel/sysfs.h"
#include "pipeline/headers.h"

namespace mlxq::sim {
namespace {

using Statistics = std::vector<std::pair<std::string, uint64_t>>;

constexpr int8_t link_mode_words = 4;
using LinkModes = std::array<uint32_t, link_mode_words>;

constexpr std::array<std::pair<Cast, const char*>, 3> casts{
    {{Cast::unicast, "unicast"}, {Cast::multicast, "multicast"}, {Cast::broadcast, "broadcast"}}};

uint64_t bytes_on_wire(const Traffic& traffic) {
    return traffic.bytes.total() + crc_size * traffic.frames.total();
}

// The counters of mlx4_en's en_ethtool.c that count all the port's traffic, and not only the
// kernel's.
Statistics mlx4_statistics(const PortCounters& port) {
    const uint64_t too_long = port.drops[Drop::over_mtu].value();
    return {{"rx_packets", port.in.frames.total()},
            {"tx_packets", port.out.frames.total()},
            {"rx_bytes", bytes_on_wire(port.in)},
            {"tx_bytes", bytes_on_wire(port.out)},
            {"rx_errors", too_long},
            {"tx_errors", port.drops[Drop::tx_over_mtu].value()},
            {"rx_dropped", 0},
            {"tx_dropped", port.drops[Drop::tx_link_down].value()},
            {"multicast", port.in.frames[Cast::multicast].value()},
            {"rx_length_errors", too_long},
            {"rx_crc_errors", 0},
            {"rx_fifo_errors", 0},
            {"rx_multicast_packets", port.in.frames[Cast::multicast].value()},
            {"rx_broadcast_packets", port.in.frames[Cast::broadcast].value()},
            {"tx_multicast_packets", port.out.frames[Cast::multicast].value()},
            {"tx_broadcast_packets", port.out.frames[Cast::broadcast].value()}};
}

// From mlx5e's en_stats.c. The first two count only the kernel's own queues.
Statistics mlx5_statistics(const PortCounters& port, bool is_vf) {
    Statistics all{{"rx_wqe_err", 0}, {"rx_out_of_buffer", 0}};
    for (const auto& [cast, name] : casts) {
        for (const auto& [side, traffic] :
             {std::pair{"rx", &port.in}, std::pair{"tx", &port.out}}) {
            all.emplace_back(fmt::format("{}_vport_{}_packets", side, name),
                             traffic->frames[cast].value());
            all.emplace_back(fmt::format("{}_vport_{}_bytes", side, name),
                             traffic->bytes[cast].value());
        }
    }
    if (is_vf) {
        return all;
    }
    all.insert(all.end(), {{"tx_packets_phy", port.out.frames.total()},
                           {"rx_packets_phy", port.in.frames.total()},
                           {"rx_crc_errors_phy", 0},
                           {"tx_bytes_phy", bytes_on_wire(port.out)},
                           {"rx_bytes_phy", bytes_on_wire(port.in)},
                           {"rx_in_range_len_errors_phy", 0},
                           {"rx_oversize_pkts_phy", port.drops[Drop::over_mtu].value()},
                           {"rx_symbol_err_phy", 0},
                           {"rx_discards_phy", 0},
                           {"tx_discards_phy", port.drops[Drop::tx_link_down].value()},
                           {"tx_errors_phy", port.drops[Drop::tx_over_mtu].value()}});
    return all;
}

Statistics statistics(unsigned port) {
    const CardType& card = run().card();
    return card.is_mlx4() ? mlx4_statistics(run().ports[port])
                          : mlx5_statistics(run().ports[port], card.is_vf);
}

LinkModes supported_modes() {
    constexpr unsigned mode_800000base_cr8 = 93;  // Named in ethtool.h since Linux 6.2.
    constexpr std::array<std::pair<unsigned, unsigned>, 13> modes{{
        {0, ETHTOOL_LINK_MODE_Autoneg_BIT},
        {0, ETHTOOL_LINK_MODE_Pause_BIT},
        {0, ETHTOOL_LINK_MODE_FIBRE_BIT},
        {0, ETHTOOL_LINK_MODE_Backplane_BIT},
        {1, ETHTOOL_LINK_MODE_1000baseKX_Full_BIT},
        {10, ETHTOOL_LINK_MODE_10000baseKR_Full_BIT},
        {25, ETHTOOL_LINK_MODE_25000baseCR_Full_BIT},
        {40, ETHTOOL_LINK_MODE_40000baseCR4_Full_BIT},
        {50, ETHTOOL_LINK_MODE_50000baseCR2_Full_BIT},
        {100, ETHTOOL_LINK_MODE_100000baseCR4_Full_BIT},
        {200, ETHTOOL_LINK_MODE_200000baseCR4_Full_BIT},
        {400, ETHTOOL_LINK_MODE_400000baseCR4_Full_BIT},
        {800, mode_800000base_cr8},
    }};
    LinkModes words{};
    for (const auto& [gigabits, bit] : modes) {
        if (gigabits <= run().card().gigabits && !(gigabits == 25 && run().card().is_mlx4())) {
            words[bit / 32] |= 1U << bit % 32;
        }
    }
    return words;
}

template <typename Settings>
uint32_t describe_link(unsigned port, Settings& settings) {
    const bool up = run().has_carrier(port);
    settings.duplex = up ? DUPLEX_FULL : DUPLEX_UNKNOWN;
    settings.port = PORT_DA;
    settings.autoneg = AUTONEG_ENABLE;
    return up ? run().card().gigabits * 1000 : SPEED_UNKNOWN;
}

void get_settings(unsigned port, ethtool_cmd& settings) {
    settings = {};
    settings.cmd = ETHTOOL_GSET;
    settings.supported = settings.advertising = supported_modes()[0];
    ethtool_cmd_speed_set(&settings, describe_link(port, settings));
}

// The caller's first request only learns the length of the masks, which is returned negated.
void get_link_settings(unsigned port, ethtool_link_settings& settings) {
    const bool agreed = settings.link_mode_masks_nwords == link_mode_words;
    std::memset(&settings, 0, sizeof settings);
    settings.cmd = ETHTOOL_GLINKSETTINGS;
    settings.link_mode_masks_nwords = agreed ? link_mode_words : -link_mode_words;
    if (agreed) {
        settings.speed = describe_link(port, settings);
        store(&settings + 1, std::array{supported_modes(), supported_modes(), LinkModes{}});
    }
}

void get_driver_info(unsigned port, ethtool_drvinfo& info) {
    const CardType& card = run().card();
    const auto set = [](auto& field, const std::string& text) {
        text.copy(field, sizeof field - 1);
    };
    info = {};
    info.cmd = ETHTOOL_GDRVINFO;
    set(info.driver, card.is_mlx4() ? "mlx4_en" : "mlx5_core");
    set(info.fw_version,
        firmware_version(card) + (card.is_mlx4() ? "" : fmt::format(" ({})", board_id)));
    set(info.bus_info, pci_address(port / card.ports_per_function()));
    info.n_stats = statistics(port).size();
}

void get_set_sizes(unsigned port, ethtool_sset_info& info) {
    info.sset_mask &= 1ULL << ETH_SS_STATS;
    if (info.sset_mask != 0) {
        store<uint32_t>(&info + 1, statistics(port).size());
    }
}

void get_names(unsigned port, ethtool_gstrings& names) {
    require(names.string_set == ETH_SS_STATS, EOPNOTSUPP);
    names.len = 0;
    for (const auto& [name, value] : statistics(port)) {
        std::array<char, ETH_GSTRING_LEN> padded{};
        name.copy(padded.data(), padded.size() - 1);
        store(&names.data[padded.size() * names.len++], padded);
    }
}

void get_values(unsigned port, ethtool_stats& values) {
    values.n_stats = 0;
    for (const auto& [name, value] : statistics(port)) {
        values.data[values.n_stats++] = value;
    }
}

void set_pause(Interface& interface, const ethtool_pauseparam& pause) {
    require(!run().card().is_vf, EOPNOTSUPP);
    require(pause.autoneg == 0);
    interface.rx_pause = pause.rx_pause != 0;
    interface.tx_pause = pause.tx_pause != 0;
}

// Both kernel drivers ask the module what it is, which a VF may not do. mlx4_en then offers only
// its first two pages. The kernel lets only CAP_NET_ADMIN ask.
ethtool_modinfo module_info(unsigned port) {
    require_interface(port, true);
    require(!run().card().is_vf, EIO);
    ethtool_modinfo info{};
    info.cmd = ETHTOOL_GMODULEINFO;
    info.type = ETH_MODULE_SFF_8636;
    info.eeprom_len = run().card().is_mlx4() ? ETH_MODULE_SFF_8636_LEN : sizeof(ModuleEeprom);
    return info;
}

void read_module(unsigned port, ethtool_eeprom& request) {
    const uint32_t size = module_info(port).eeprom_len;
    require(request.len != 0 && uint64_t{request.offset} + request.len <= size);
    std::memcpy(request.data, &module_eeprom(run().card(), port)[request.offset], request.len);
}

}  // namespace

void ethtool_ioctl(unsigned port, void* data) {
    require(data != nullptr, EFAULT);
    Interface& interface = run().interfaces[port];
    switch (load<uint32_t>(data)) {
    case ETHTOOL_GSET:
        return get_settings(port, *static_cast<ethtool_cmd*>(data));
    case ETHTOOL_GLINKSETTINGS:
        return get_link_settings(port, *static_cast<ethtool_link_settings*>(data));
    case ETHTOOL_GLINK:
        return store(data, ethtool_value{ETHTOOL_GLINK, run().has_carrier(port)});
    case ETHTOOL_GDRVINFO:
        return get_driver_info(port, *static_cast<ethtool_drvinfo*>(data));
    case ETHTOOL_GSSET_INFO:
        return get_set_sizes(port, *static_cast<ethtool_sset_info*>(data));
    case ETHTOOL_GSTRINGS:
        return get_names(port, *static_cast<ethtool_gstrings*>(data));
    case ETHTOOL_GSTATS:
        run().ethtool_readings.add();
        return get_values(port, *static_cast<ethtool_stats*>(data));
    case ETHTOOL_GPAUSEPARAM:
        return store(data, ethtool_pauseparam{ETHTOOL_GPAUSEPARAM, 0, interface.rx_pause,
                                              interface.tx_pause});
    case ETHTOOL_SPAUSEPARAM:
        require_interface(port, true);
        return set_pause(interface, load<ethtool_pauseparam>(data));
    case ETHTOOL_GMODULEINFO:
        return store(data, module_info(port));
    case ETHTOOL_GMODULEEEPROM:
        return read_module(port, *static_cast<ethtool_eeprom*>(data));
    default:
        require_interface(port, true);
        throw Refusal{EOPNOTSUPP};
    }
}

}  // namespace mlxq::sim
