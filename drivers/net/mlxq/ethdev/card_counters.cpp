#include "card_counters.h"

#include <rte_string_fns.h>

#include <algorithm>

namespace mlxq {
namespace {

struct Source {
    const char* name;
    const char* in_ethtool;
};

// clang-format off
#define BY_CAST(side, unit)                                   \
    {#side "_unicast_" #unit, #side "_vport_unicast_" #unit},     \
    {#side "_multicast_" #unit, #side "_vport_multicast_" #unit}, \
    {#side "_broadcast_" #unit, #side "_vport_broadcast_" #unit}
#define BY_PRIORITY(n)                                                \
    {"rx_prio" #n "_buf_discard_packets", "rx_prio" #n "_buf_discard"}, \
    {"rx_prio" #n "_cong_discard_packets", "rx_prio" #n "_cong_discard"}

// A port has those that ethtool lists for it. First come mlx5e's, and then mlx4_en's.
constexpr Source sources[] = {
    BY_CAST(rx, bytes), BY_CAST(rx, packets), BY_CAST(tx, bytes), BY_CAST(tx, packets),
    {"rx_wqe_errors", "rx_wqe_err"},
    {"rx_phy_crc_errors", "rx_crc_errors_phy"},
    {"rx_phy_in_range_len_errors", "rx_in_range_len_errors_phy"},
    {"rx_phy_oversize_errors", "rx_oversize_pkts_phy"},
    {"rx_phy_symbol_errors", "rx_symbol_err_phy"},
    {"tx_phy_errors", "tx_errors_phy"},
    {"tx_phy_packets", "tx_packets_phy"},
    {"rx_phy_packets", "rx_packets_phy"},
    {"tx_phy_discard_packets", "tx_discards_phy"},
    {"rx_phy_discard_packets", "rx_discards_phy"},
    {"tx_phy_bytes", "tx_bytes_phy"},
    {"rx_phy_bytes", "rx_bytes_phy"},
    BY_PRIORITY(0), BY_PRIORITY(1), BY_PRIORITY(2), BY_PRIORITY(3),
    BY_PRIORITY(4), BY_PRIORITY(5), BY_PRIORITY(6), BY_PRIORITY(7),

    {"rx_multicast_packets", "rx_multicast_packets"},
    {"rx_broadcast_packets", "rx_broadcast_packets"},
    {"tx_multicast_packets", "tx_multicast_packets"},
    {"tx_broadcast_packets", "tx_broadcast_packets"},
    {"rx_phy_crc_errors", "rx_crc_errors"},
    {"rx_phy_length_errors", "rx_length_errors"},
    {"rx_phy_discard_packets", "rx_fifo_errors"},
};
// clang-format on

}  // namespace

void SysfsCounters::open(const PciFunction& function, unsigned port) {
    const sysfs::Path statistics =
        function.path() / "net" / function.interface_of(port) / "statistics";
    rte_strlcpy(statistics_directory_, statistics.c_str(), sizeof statistics_directory_);
    rte_strlcpy(missed_file_, function.missed_counter(port).c_str(), sizeof missed_file_);
    counts_missed_ = sysfs::has(missed_file_);
    reset();
}

void SysfsCounters::reset() {
    read_missed();
    read_errors();
    missed_.total = errors_[0].total = errors_[1].total = 0;
}

// A counter that cannot be read now keeps its total.
uint64_t SysfsCounters::read_missed() {
    if (const auto value = counts_missed_ ? sysfs::read<uint64_t>(missed_file_) : std::nullopt) {
        missed_.total += static_cast<uint32_t>(*value - missed_.last);  // It has 32 bits.
        missed_.last = *value;
    }
    return missed_.total;
}

// The kernel answers from a copy, which it refreshes in the background.
uint64_t SysfsCounters::read_errors() {
    KernelCounter* counter = errors_.data();
    for (const char* name : {"rx_crc_errors", "rx_length_errors"}) {
        const sysfs::Path file = sysfs::Path(statistics_directory_) / name;
        counter->advance_to(sysfs::read<uint64_t>(file).value_or(counter->last));
        ++counter;
    }
    return errors_[0].total + errors_[1].total;
}

void EthtoolCounters::open(const Netdev& netdev) {
    static_assert(std::size(sources) <= capacity);
    netdev_ = netdev;
    find_positions();
    for (Counter& counter : counters_) {
        counter.exists = counter.position >= 0;
    }
    reset();
}

void EthtoolCounters::find_positions() {
    const std::vector<std::string> names = netdev_.statistic_names();
    list_size_ = names.size();
    Counter* counter = counters_.data();
    for (const Source& source : sources) {
        const auto found = std::ranges::find(names, source.in_ethtool);
        counter++->position = found == names.end() ? -1 : found - names.begin();
    }
}

// A counter that cannot be read now keeps its total.
void EthtoolCounters::update() {
    const std::vector<uint64_t> values = netdev_.statistics();
    if (values.size() != list_size_) {
        find_positions();
    }
    for (Counter& counter : counters_) {
        if (counter.position >= 0 && values.size() == list_size_) {
            counter.advance_to(values[counter.position]);
        }
    }
}

std::vector<EthtoolCounters::Value> EthtoolCounters::read() {
    update();
    std::vector<Value> values;
    const Counter* counter = counters_.data();
    for (const Source& source : sources) {
        if (counter->exists) {
            values.push_back({source.name, counter->total});
        }
        ++counter;
    }
    return values;
}

void EthtoolCounters::reset() {
    update();
    for (Counter& counter : counters_) {
        counter.total = 0;
    }
}

}  // namespace mlxq
