// Basic and extended statistics, and telemetry.
#include <charconv>
#include <mutex>

#include "operations.h"

namespace mlxq {
namespace {

template <typename Visit>
void for_each_ring(const rte_eth_dev& dev, Direction direction, Visit visit) {
    for (void* queue : queues_of(dev, direction)) {
        if (queue != nullptr) {
            visit(*static_cast<Ring*>(queue));
        }
    }
}

Totals totals_of(const rte_eth_dev& dev, Direction direction) {
    Totals totals = shared_of(dev).of_released_queues[static_cast<size_t>(direction)];
    for_each_ring(dev, direction, [&](const Ring& ring) { ring.add_counts(totals); });
    return totals;
}

void get_per_queue(const rte_eth_dev& dev, Direction direction, QueueStats& stats) {
    for_each_ring(dev, direction, [&](const Ring& ring) {
        if (ring.queue >= RTE_ETHDEV_QUEUE_STAT_CNTRS) {
            return;
        }
        Totals counts{};
        ring.add_counts(counts);
        const bool rx = direction == Direction::rx;
        (rx ? stats.q_ipackets : stats.q_opackets)[ring.queue] = counts(Count::packets);
        (rx ? stats.q_ibytes : stats.q_obytes)[ring.queue] = counts(Count::bytes);
        stats.q_errors[ring.queue] += rx ? counts(Count::errors) : 0;
    });
}

void get_basic(rte_eth_dev& dev, rte_eth_stats* stats, QueueStats* of_queues) {
    const std::scoped_lock lock(shared_of(dev).mutex);
    SysfsCounters& card = shared_of(dev).sysfs_counters;
    const Totals rx = totals_of(dev, Direction::rx);
    const Totals tx = totals_of(dev, Direction::tx);
    stats->ipackets = rx(Count::packets);
    stats->ibytes = rx(Count::bytes);
    stats->imissed = card.read_missed() + rx(Count::lost);
    stats->ierrors = card.read_errors() + rx(Count::errors);
    stats->rx_nombuf = rx(Count::no_mbuf);
    stats->opackets = tx(Count::packets);
    stats->obytes = tx(Count::bytes);
    stats->oerrors = tx(Count::errors) + tx(Count::lost);
    if (of_queues != nullptr) {
        get_per_queue(dev, Direction::rx, *of_queues);
        get_per_queue(dev, Direction::tx, *of_queues);
    }
}

void reset(rte_eth_dev& dev) {
    SharedPort& shared = shared_of(dev);
    {
        // This comes first, because it also refreshes the kernel's copy that sysfs shows.
        const std::scoped_lock lock(shared.ethtool_mutex);
        shared.ethtool_counters.reset();
    }
    const std::scoped_lock lock(shared.mutex);
    shared.sysfs_counters.reset();
    shared.of_released_queues = {};
    for (const Direction direction : {Direction::rx, Direction::tx}) {
        for_each_ring(dev, direction, [](Ring& ring) { ring.reset_statistics(); });
    }
}

std::vector<EthtoolCounters::Value> extended(const rte_eth_dev& dev) {
    SharedPort& shared = shared_of(dev);
    std::unique_lock ethtool_lock(shared.ethtool_mutex);
    std::vector<EthtoolCounters::Value> values = shared.ethtool_counters.read();
    ethtool_lock.unlock();

    const std::scoped_lock lock(shared.mutex);
    if (shared.sysfs_counters.counts_missed()) {
        values.push_back({"rx_out_of_buffer", shared.sysfs_counters.read_missed()});
    }
    const Totals rx = totals_of(dev, Direction::rx);
    const Totals tx = totals_of(dev, Direction::tx);
    values.insert(values.end(), {{"rx_vlan_filtered_packets", rx(Count::filtered)},
                                 {"rx_discarded_packets", rx(Count::lost)},
                                 {"rx_queue_resets", rx(Count::resets)},
                                 {"tx_unsendable_packets", tx(Count::errors)},
                                 {"tx_lost_packets", tx(Count::lost)},
                                 {"tx_queue_resets", tx(Count::resets)}});
    return values;
}

// Returns how many there are, and fills `entries` if they have room for all.
template <typename Entry, typename Fill>
int list_extended(rte_eth_dev* dev, Entry* entries, unsigned room, Fill fill) {
    std::vector<EthtoolCounters::Value> values;
    if (const int result = guarded(dev->data->name, [&] { values = extended(*dev); })) {
        return result;
    }
    for (size_t id = 0; entries != nullptr && values.size() <= room && id < values.size(); ++id) {
        fill(entries[id], id, values[id]);
    }
    return values.size();
}

int get_extended(rte_eth_dev* dev, rte_eth_xstat* entries, unsigned room) {
    return list_extended(dev, entries, room, [](auto& entry, size_t id, const auto& value) {
        entry = {id, value.count};
    });
}

int get_names(rte_eth_dev* dev, rte_eth_xstat_name* entries, unsigned room) {
    return list_extended(dev, entries, room, [](auto& entry, size_t, const auto& value) {
        snprintf(entry.name, sizeof entry.name, "%s", value.name);
    });
}

std::optional<uint16_t> parse_id(std::string_view text) {
    uint16_t id = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), id);
    return error == std::errc() && rest == text.end() ? std::optional(id) : std::nullopt;
}

// Null unless the text is the number of one of this driver's ports.
const rte_eth_dev* find_port(std::string_view text) {
    const std::optional<uint16_t> port = parse_id(text);
    const bool is_ours = port && rte_eth_dev_is_valid_port(*port) != 0 &&
                         rte_eth_devices[*port].dev_ops->xstats_get == get_extended;
    return is_ours ? &rte_eth_devices[*port] : nullptr;
}

// Verbs cannot look into a CQ without holding the burst up, so an Rx ring's use is unknown there.
MLXQ_RACY_QUERY std::optional<unsigned> ring_use(const SharedPort& shared, Ring& ring) {
    const bool is_direct = shared.capabilities.is_direct;
    const bool is_running = shared.running && ring.state == State::running;
    if (ring.direction == Direction::rx) {
        if (!is_direct) {
            return std::nullopt;
        }
        return is_running ? shared.rx_choice.bursts().frames_waiting(static_cast<RxRing&>(ring))
                          : 0;
    }
    auto& tx = static_cast<TxRing&>(ring);
    return !is_running ? 0
           : is_direct ? shared.tx_choice.bursts().count_in_flight(tx)
                       : std::min(tx.head - tx.completed, tx.size());
}

template <Direction direction>
int report_queue(const char*, const char* parameters, rte_tel_data* answer) {
    const std::string_view text = parameters != nullptr ? parameters : "";
    const size_t comma = text.find(',');
    const rte_eth_dev* dev = find_port(text.substr(0, comma));
    const auto queue = comma != text.npos ? parse_id(text.substr(comma + 1)) : std::nullopt;
    if (dev == nullptr || !queue) {
        return -EINVAL;
    }
    SharedPort& shared = shared_of(*dev);
    const std::scoped_lock lock(shared.mutex);
    const auto rings = queues_of(*dev, direction);
    if (*queue >= rings.size() || rings[*queue] == nullptr) {
        return -EINVAL;
    }
    Ring& ring = *static_cast<Ring*>(rings[*queue]);
    Totals counts{};
    ring.add_counts(counts);
    rte_tel_data_start_dict(answer);
    add_number(answer, "packets", counts(Count::packets));
    add_number(answer, "bytes", counts(Count::bytes));
    add_number(answer, "ring_size", ring.size());
    if (const std::optional<unsigned> used = ring_use(shared, ring)) {
        add_number(answer, "ring_used", *used);
    }
    return 0;
}

int report_port(const char*, const char* parameter, rte_tel_data* answer) {
    const rte_eth_dev* found = find_port(parameter != nullptr ? parameter : "");
    if (found == nullptr) {
        return -EINVAL;
    }
    const rte_eth_dev& dev = *found;
    SharedPort& shared = shared_of(dev);
    const std::scoped_lock lock(shared.mutex);
    const Totals rx = totals_of(dev, Direction::rx);
    const Totals tx = totals_of(dev, Direction::tx);
    rte_tel_data_start_dict(answer);
    rte_tel_data_add_dict_string(answer, "path",
                                 shared.capabilities.is_direct ? "direct" : "verbs");
    rte_tel_data_add_dict_string(answer, "family", shared.capabilities.family);
    rte_tel_data_add_dict_string(answer, "variant", shared.rx_choice.isa_name());
    add_number(answer, "rx_doorbells", rx(Count::doorbells));
    add_number(answer, "rx_completions", rx(Count::completions));
    add_number(answer, "tx_doorbells", tx(Count::doorbells));
    add_number(answer, "tx_completions", tx(Count::completions));
    unsigned with_offloads = 0;
    for_each_ring(dev, Direction::rx, [&](const Ring& ring) {
        with_offloads += static_cast<const RxRing&>(ring).slow_offloads.get() != 0 ? 1 : 0;
    });
    add_number(answer, "rx_queues_with_slow_offloads", with_offloads);
    return 0;
}

RTE_INIT(register_telemetry) {
    rte_telemetry_register_cmd("/mlxq/port", report_port,
                               "Returns a port's burst path and bus load. Parameters: int port_id");
    constexpr const char* help =
        "Returns a queue's counts and ring use. Parameters: int port_id, int queue_id";
    rte_telemetry_register_cmd("/mlxq/rx_queue", report_queue<Direction::rx>, help);
    rte_telemetry_register_cmd("/mlxq/tx_queue", report_queue<Direction::tx>, help);
}

}  // namespace

void add_statistics(eth_dev_ops& operations) {
    operations.stats_get = stats_getter<entry<get_basic>>;
    operations.stats_reset = entry<reset>;
    operations.xstats_reset = entry<reset>;
    operations.xstats_get = get_extended;
    operations.xstats_get_names = get_names;
}

}  // namespace mlxq
