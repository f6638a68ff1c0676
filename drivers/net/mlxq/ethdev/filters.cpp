// The entry points for addresses, receive modes, VLANs and RSS.
#include "operations.h"
#include "port.h"

namespace mlxq {
namespace {

template <bool Filters::*mode, bool on>
void set_mode(rte_eth_dev& dev) {
    if (Port::of(dev).steering().filters().*mode != on) {
        Port::of(dev).change_filters([](Filters& filters) { filters.*mode = on; });
    }
}

// ethdev gives every address again at each start.
void add_address(rte_eth_dev& dev, rte_ether_addr* address, uint32_t index, uint32_t) {
    const Mac mac = load<Mac>(address);
    const auto& known = Port::of(dev).steering().filters().addresses;
    if (!known.contains(index) || known.at(index) != mac) {
        Port::of(dev).change_filters([&](Filters& filters) { filters.addresses[index] = mac; });
    }
}

void set_address(rte_eth_dev& dev, rte_ether_addr* address) {
    add_address(dev, address, 0, 0);
}

void remove_address(rte_eth_dev& dev, uint32_t index) {
    Port::of(dev).change_filters([&](Filters& filters) { filters.addresses.erase(index); });
}

void set_multicast(rte_eth_dev& dev, rte_ether_addr* addresses, uint32_t count) {
    constexpr unsigned most = 1024;
    if (count > most) {
        throw Error(ENOSPC,
                    "the multicast list has room for %u addresses, not %u; use all-multicast", most,
                    count);
    }
    std::vector<Mac> list;
    for (const rte_ether_addr& address : std::span(addresses, addresses != nullptr ? count : 0)) {
        if (rte_is_multicast_ether_addr(&address) == 0) {
            throw Error(EINVAL, RTE_ETHER_ADDR_PRT_FMT " is not a multicast address",
                        RTE_ETHER_ADDR_BYTES(&address));
        }
        list.push_back(load<Mac>(&address));
    }
    Port::of(dev).change_filters([&](Filters& filters) { filters.multicast = list; });
}

void strip_vlan_of_queue(rte_eth_dev& dev, uint16_t index, int on) {
    Port::of(dev).rx_queue(index).strip_vlan(on != 0);
}

void set_vlan_offloads(rte_eth_dev& dev, int changed) {
    const bool strip = (dev.data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) != 0;
    for (void* queue : queues_of(dev, Direction::rx)) {
        if (queue != nullptr && (changed & RTE_ETH_VLAN_STRIP_MASK) != 0) {
            strip_vlan_of_queue(dev, static_cast<Ring*>(queue)->queue, strip);
        }
    }
    Port::of(dev).update_slow_offloads();
}

void update_hash(rte_eth_dev& dev, rte_eth_rss_conf* rss) {
    RssConfig config = Port::of(dev).steering().filters().rss;
    config.types = rss->rss_hf;
    if (rss->rss_key != nullptr && rss->rss_key_len == 0) {
        log(RTE_LOG_WARNING, "%s: the RSS key stays as it is, because rss_key_len is 0",
            dev.data->name);
    } else if (rss->rss_key != nullptr) {
        config.key = rss_key_from(rss->rss_key, rss->rss_key_len);
    }
    Port::of(dev).set_rss(config);
}

// Many programs leave the length 0, and rely on hash_key_size. As with net/mlx5, a buffer that is
// too short gets no key, and its owner the length that it needs.
void get_hash(rte_eth_dev& dev, rte_eth_rss_conf* rss) {
    const RssConfig& config = Port::of(dev).steering().filters().rss;
    if (rss->rss_key != nullptr &&
        (rss->rss_key_len == 0 || rss->rss_key_len >= sizeof config.key)) {
        store(rss->rss_key, config.key);
    }
    rss->rss_key_len = sizeof config.key;
    rss->rss_hf = config.types;
}

// Calls `visit(index, entry)` for each entry that the caller's masks pick.
template <typename Visit>
void for_each_picked(const rte_eth_dev& dev, rte_eth_rss_reta_entry64* groups, uint16_t size,
                     Visit visit) {
    const unsigned reta_size = shared_of(dev).capabilities.reta_size;
    if (reta_size == 0) {
        throw Error(ENOTSUP, "this card has no RSS redirection table");
    }
    if (size > reta_size) {
        throw Error(EINVAL, "the RSS redirection table has %u entries, not %u", reta_size, size);
    }
    for (unsigned index = 0; index < size; ++index) {
        rte_eth_rss_reta_entry64& group = groups[index / RTE_ETH_RETA_GROUP_SIZE];
        if ((group.mask >> index % RTE_ETH_RETA_GROUP_SIZE & 1) != 0) {
            visit(index, group.reta[index % RTE_ETH_RETA_GROUP_SIZE]);
        }
    }
}

void query_table(rte_eth_dev& dev, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    const std::vector<uint16_t>& queues = Port::of(dev).steering().filters().rss.queues;
    for_each_picked(dev, groups, size, [&](unsigned index, uint16_t& entry) {
        entry = queues[index % queues.size()];
    });
}

// As with net/mlx5, the table takes the size that the caller gives. It repeats to fill the card's.
void update_table(rte_eth_dev& dev, rte_eth_rss_reta_entry64* groups, uint16_t size) {
    const std::vector<uint16_t>& queues = Port::of(dev).steering().filters().rss.queues;
    std::vector<uint16_t> table(size);
    for (size_t index = 0; index < table.size(); ++index) {
        table[index] = queues[index % queues.size()];
    }
    for_each_picked(dev, groups, size,
                    [&](unsigned index, uint16_t entry) { table[index] = entry; });
    Port::of(dev).set_reta(std::move(table));
}

}  // namespace

void add_filters(eth_dev_ops& operations) {
    operations.promiscuous_enable = entry<set_mode<&Filters::promiscuous, true>>;
    operations.promiscuous_disable = entry<set_mode<&Filters::promiscuous, false>>;
    operations.allmulticast_enable = entry<set_mode<&Filters::all_multicast, true>>;
    operations.allmulticast_disable = entry<set_mode<&Filters::all_multicast, false>>;
    operations.mac_addr_add = entry<add_address>;
    operations.mac_addr_set = entry<set_address>;
    operations.mac_addr_remove = void_entry<remove_address>;
    operations.set_mc_addr_list = entry<set_multicast>;

    // Bursts read ethdev's own list of VLANs.
    operations.vlan_filter_set = [](rte_eth_dev*, uint16_t, int) { return 0; };
    operations.vlan_strip_queue_set = void_entry<strip_vlan_of_queue>;
    operations.vlan_offload_set = entry<set_vlan_offloads>;

    operations.rss_hash_update = entry<update_hash>;
    operations.rss_hash_conf_get = entry<get_hash>;
    operations.reta_update = entry<update_table>;
    operations.reta_query = entry<query_table>;
}

}  // namespace mlxq
