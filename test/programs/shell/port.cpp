// Ethdev's control calls. Most are bound as they stand; the rest take arrays or opaque pointers.
#include <rte_dev.h>
#include <rte_interrupts.h>
#include <rte_power_intrinsics.h>
#include <rte_thash.h>

#include <mutex>

#include "ethdev_json.h"
#include "memory.h"

namespace shell {
namespace {

std::mutex events_mutex;
std::vector<std::pair<uint16_t, std::string>> events;
std::map<std::string, rte_device*> devices;  // Remembered, because closed ports do not name theirs.

int note_event(uint16_t port, rte_eth_event_type, void* name, void*) {
    const std::lock_guard lock(events_mutex);
    events.emplace_back(port, static_cast<const char*>(name));
    return 0;
}

Json take_events() {
    const std::lock_guard lock(events_mutex);
    return std::exchange(events, {});
}

std::vector<uint16_t> ports() {
    std::vector<uint16_t> found;
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) {
        rte_eth_dev_info info{};
        if (rte_eth_dev_info_get(port, &info) == 0) {
            devices[rte_dev_name(info.device)] = info.device;
        }
        found.push_back(port);
    }
    return found;
}

int remove_device(const std::string& name) {
    return rte_dev_remove(devices.at(name));
}

int dma_map(const std::string& device, void* address, size_t length, bool map) {
    return (map ? rte_dev_dma_map : rte_dev_dma_unmap)(
        devices.at(device), address, reinterpret_cast<uintptr_t>(address), length);
}

int rx_queue_setup(uint16_t port, uint16_t queue, uint16_t descriptors, int socket,
                   const rte_eth_rxconf* conf, const std::string& pool) {
    return rte_eth_rx_queue_setup(port, queue, descriptors, socket, conf, pool_named(pool));
}

Json adjust_descriptors(uint16_t port, uint16_t rx, uint16_t tx) {
    const int result = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx);
    return result < 0 ? Json(result) : Json{rx, tx};
}

int set_multicast_list(uint16_t port, const std::vector<rte_ether_addr>& list) {
    return rte_eth_dev_set_mc_addr_list(port, borrow(list), list.size());
}

Json firmware_version(uint16_t port, size_t size) {
    std::vector<char> text(size + 1);
    const int result = rte_eth_dev_fw_version_get(port, text.data(), size);
    return result != 0 ? Json(result) : Json(text.data());
}

Json supported_packet_types(uint16_t port) {
    std::vector<uint32_t> types(256);
    const int count =
        rte_eth_dev_get_supported_ptypes(port, RTE_PTYPE_ALL_MASK, types.data(), types.size());
    types.resize(std::max(count, 0));
    return count < 0 ? Json(count) : Json(types);
}

int set_packet_types(uint16_t port, uint32_t mask) {
    return rte_eth_dev_set_ptypes(port, mask, nullptr, 0);
}

// In order, as pairs of a name and a value.
Json xstats(uint16_t port) {
    const int count = rte_eth_xstats_get_names(port, nullptr, 0);
    if (count < 0) {
        return count;
    }
    std::vector<rte_eth_xstat_name> names(count);
    std::vector<rte_eth_xstat> values(count);
    require(rte_eth_xstats_get(port, nullptr, 0) == count &&
                rte_eth_xstats_get_names(port, names.data(), count) == count &&
                rte_eth_xstats_get(port, values.data(), count) == count,
            "the number of extended statistics varies");
    Json pairs = Json::array();
    for (const rte_eth_xstat& value : values) {
        pairs.push_back(Json::array({names.at(value.id).name, value.value}));
    }
    return pairs;
}

Json xstat_by_name(uint16_t port, const char* name) {
    uint64_t id = 0;
    uint64_t value = 0;
    int result = rte_eth_xstats_get_id_by_name(port, name, &id);
    result = result < 0 ? result : rte_eth_xstats_get_by_id(port, &id, &value, 1);
    return result < 0 ? Json(result) : Json(value);
}

using RetaGroups = std::vector<rte_eth_rss_reta_entry64>;
constexpr size_t group_size = RTE_ETH_RETA_GROUP_SIZE;

// A null entry is masked out.
int reta_update(uint16_t port, const Json& table) {
    RetaGroups groups(table.size() / group_size + 1);
    for (size_t at = 0; at < table.size(); ++at) {
        if (!table[at].is_null()) {
            groups[at / group_size].mask |= uint64_t{1} << at % group_size;
            groups[at / group_size].reta[at % group_size] = table[at];
        }
    }
    return rte_eth_dev_rss_reta_update(port, groups.data(), table.size());
}

Json reta_query(uint16_t port, uint16_t size) {
    RetaGroups groups(size / group_size + 1, {.mask = ~uint64_t{}, .reta = {}});
    const int result = rte_eth_dev_rss_reta_query(port, groups.data(), size);
    Json table = Json::array();
    for (size_t at = 0; at < size; ++at) {
        table.push_back(groups[at / group_size].reta[at % group_size]);
    }
    return result < 0 ? Json(result) : table;
}

Json rss_hash_conf(uint16_t port) {
    Bytes key(64);
    rte_eth_rss_conf conf{};
    conf.rss_key = key.data();
    conf.rss_key_len = key.size();
    const int result = rte_eth_dev_rss_hash_conf_get(port, &conf);
    return result < 0 ? Json(result) : Json(conf);
}

std::vector<uint32_t> soft_rss(const Bytes& key, const std::vector<Bytes>& tuples) {
    std::vector<uint32_t> hashes;
    for (const Bytes& tuple : tuples) {
        std::vector<uint32_t> words(tuple.size() / 4);
        std::copy_n(tuple.begin(), 4 * words.size(), reinterpret_cast<uint8_t*>(words.data()));
        for (uint32_t& word : words) {
            word = rte_be_to_cpu_32(word);
        }
        hashes.push_back(rte_softrss(words.data(), words.size(), key.data()));
    }
    return hashes;
}

// Asks without a pause, to meet a burst on another thread. Returns whether each answer made sense.
bool query_descriptors(uint16_t port, uint16_t rx_queues) {
    bool sound = true;
    for (unsigned round = 0; round < 2000; ++round) {
        const uint16_t queue = round % rx_queues;
        rte_eth_rxq_info info{};
        rte_eth_rx_queue_info_get(port, queue, &info);
        const int used = rte_eth_rx_queue_count(port, queue);
        sound = sound && used >= 0 && used <= info.nb_desc &&
                rte_eth_rx_descriptor_status(port, queue, round % 8) >= 0 &&
                rte_eth_tx_descriptor_status(port, 0, round % 8) >= 0;
    }
    return sound;
}

Json module_eeprom(uint16_t port, uint32_t offset, uint32_t length) {
    Bytes bytes(length);
    rte_dev_eeprom_info request{
        .data = bytes.data(), .offset = offset, .length = length, .magic = 0};
    const int result = rte_eth_dev_get_module_eeprom(port, &request);
    return result < 0 ? Json(result) : Json(bytes);
}

rte_power_monitor_cond monitored;

int monitor(uint16_t port, uint16_t queue) {
    return rte_eth_get_monitor_addr(port, queue, &monitored);
}

// Decides as rte_power_monitor does, whose instruction most processors lack.
bool monitor_would_sleep() {
    require(monitored.size == 1, "the monitor does not watch one byte");
    return monitored.fn(*static_cast<volatile uint8_t*>(monitored.addr), monitored.opaque) == 0;
}

// Passes a key, and says that it has no bytes, as programs for Intel's cards do.
int update_rss_without_key_length(uint16_t port, uint64_t types) {
    Bytes key(40, 0x6d);
    rte_eth_rss_conf conf{};
    conf.rss_key = key.data();
    conf.rss_hf = types;
    return rte_eth_dev_rss_hash_update(port, &conf);
}

int watch_rx_interrupt(uint16_t port, uint16_t queue, bool watch) {
    return rte_eth_dev_rx_intr_ctl_q(port, queue, RTE_EPOLL_PER_THREAD,
                                     watch ? RTE_INTR_EVENT_ADD : RTE_INTR_EVENT_DEL,
                                     reinterpret_cast<void*>(uintptr_t{queue}));
}

// The queues that woke.
std::vector<uintptr_t> wait_for_rx_interrupts(int milliseconds) {
    std::array<rte_epoll_event, 16> woken{};
    std::vector<uintptr_t> queues;
    for (int left = rte_epoll_wait(RTE_EPOLL_PER_THREAD, woken.data(), woken.size(), milliseconds);
         left > 0; --left) {
        queues.push_back(reinterpret_cast<uintptr_t>(woken[left - 1].epdata.data));
    }
    return queues;
}

}  // namespace

Commands port_commands() {
    static char link[] = "link";
    static char removal[] = "removal";
    rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_LSC, note_event, link);
    rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_RMV, note_event, removal);
    return {
        COMMAND(adjust_descriptors),
        COMMAND(dma_map),
        COMMAND(firmware_version),
        COMMAND(module_eeprom),
        COMMAND(monitor),
        COMMAND(monitor_would_sleep),
        COMMAND(ports),
        COMMAND(query_descriptors),
        COMMAND(remove_device),
        COMMAND(reta_query),
        COMMAND(reta_update),
        COMMAND(rss_hash_conf),
        COMMAND(rx_queue_setup),
        COMMAND(set_multicast_list),
        COMMAND(set_packet_types),
        COMMAND(soft_rss),
        COMMAND(supported_packet_types),
        COMMAND(take_events),
        COMMAND(update_rss_without_key_length),
        COMMAND(wait_for_rx_interrupts),
        COMMAND(watch_rx_interrupt),
        COMMAND(xstat_by_name),
        COMMAND(xstats),
        COMMAND(rte_dev_probe),
        COMMAND(rte_eth_allmulticast_disable),
        COMMAND(rte_eth_allmulticast_enable),
        COMMAND(rte_eth_allmulticast_get),
        COMMAND(rte_eth_dev_close),
        COMMAND(rte_eth_dev_configure),
        COMMAND(rte_eth_dev_default_mac_addr_set),
        COMMAND(rte_eth_dev_flow_ctrl_get),
        COMMAND(rte_eth_dev_flow_ctrl_set),
        COMMAND(rte_eth_dev_get_module_info),
        COMMAND(rte_eth_dev_get_mtu),
        COMMAND(rte_eth_dev_hairpin_capability_get),
        COMMAND(rte_eth_dev_info_get),
        COMMAND(rte_eth_dev_is_removed),
        COMMAND(rte_eth_dev_mac_addr_add),
        COMMAND(rte_eth_dev_mac_addr_remove),
        COMMAND(rte_eth_dev_rss_hash_update),
        COMMAND(rte_eth_dev_rx_intr_disable),
        COMMAND(rte_eth_dev_rx_intr_enable),
        COMMAND(rte_eth_dev_rx_queue_start),
        COMMAND(rte_eth_dev_rx_queue_stop),
        COMMAND(rte_eth_dev_set_link_down),
        COMMAND(rte_eth_dev_set_link_up),
        COMMAND(rte_eth_dev_set_mtu),
        COMMAND(rte_eth_dev_set_vlan_offload),
        COMMAND(rte_eth_dev_set_vlan_strip_on_queue),
        COMMAND(rte_eth_dev_socket_id),
        COMMAND(rte_eth_dev_start),
        COMMAND(rte_eth_dev_stop),
        COMMAND(rte_eth_dev_tx_queue_start),
        COMMAND(rte_eth_dev_tx_queue_stop),
        COMMAND(rte_eth_dev_vlan_filter),
        COMMAND(rte_eth_link_get),
        COMMAND(rte_eth_link_get_nowait),
        COMMAND(rte_eth_macaddr_get),
        COMMAND(rte_eth_promiscuous_disable),
        COMMAND(rte_eth_promiscuous_enable),
        COMMAND(rte_eth_promiscuous_get),
        COMMAND(rte_eth_read_clock),
        COMMAND(rte_eth_rx_burst_mode_get),
        COMMAND(rte_eth_rx_descriptor_status),
        COMMAND(rte_eth_rx_queue_count),
        COMMAND(rte_eth_rx_queue_info_get),
        COMMAND(rte_eth_stats_get),
        COMMAND(rte_eth_stats_reset),
        COMMAND(rte_eth_tx_burst_mode_get),
        COMMAND(rte_eth_tx_descriptor_status),
        COMMAND(rte_eth_tx_done_cleanup),
        COMMAND(rte_eth_tx_queue_info_get),
        COMMAND(rte_eth_tx_queue_setup),
        COMMAND(rte_eth_xstats_reset),
    };
}

}  // namespace shell
