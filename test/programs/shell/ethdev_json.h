// Ethdev's structures as JSON objects, under their own field names.
#pragma once

#include <rte_ethdev.h>

#include "shell.h"

// The library's own macros take neither bit fields nor structures without initialisers.
#define WRITE_FIELD(name) json[#name] = value.name;
#define READ_FIELD(name) value.name = json.value(#name, decltype(value.name){});
#define WRITE_FIELDS(...) NLOHMANN_JSON_PASTE(WRITE_FIELD, __VA_ARGS__)
#define READ_FIELDS(...) NLOHMANN_JSON_PASTE(READ_FIELD, __VA_ARGS__)
#define WRITABLE(Type, ...)                                     \
    inline void to_json(shell::Json& json, const Type& value) { \
        WRITE_FIELDS(__VA_ARGS__)                               \
    }
#define READABLE(Type, ...)                                       \
    inline void from_json(const shell::Json& json, Type& value) { \
        READ_FIELDS(__VA_ARGS__)                                  \
    }
#define FIELDS(Type, ...) WRITABLE(Type, __VA_ARGS__) READABLE(Type, __VA_ARGS__)

inline void to_json(shell::Json& json, const rte_ether_addr& address) {
    std::array<char, RTE_ETHER_ADDR_FMT_SIZE> text{};
    rte_ether_format_addr(text.data(), text.size(), &address);
    json = text.data();
}

inline void from_json(const shell::Json& json, rte_ether_addr& address) {
    shell::require(rte_ether_unformat_addr(json.get<std::string>().c_str(), &address) == 0,
                   "not a MAC address");
}

inline void to_json(shell::Json& json, const rte_eth_rss_conf& conf) {
    const uint8_t* key = conf.rss_key;
    json = {{"rss_hf", conf.rss_hf},
            {"rss_key", shell::Bytes(key, key == nullptr ? key : key + conf.rss_key_len)}};
}

inline void from_json(const shell::Json& json, rte_eth_rss_conf& conf) {
    const auto key = json.value("rss_key", shell::Bytes());
    conf.rss_key = shell::borrow(key);
    conf.rss_key_len = key.size();
    conf.rss_hf = json.value("rss_hf", uint64_t{});
}

FIELDS(rte_eth_rxconf, rx_free_thresh, rx_drop_en, rx_deferred_start, offloads)
FIELDS(rte_eth_txconf, tx_rs_thresh, tx_free_thresh, tx_deferred_start, offloads)
FIELDS(rte_eth_fc_conf, mode, autoneg)
READABLE(rte_eth_rxmode, mq_mode, mtu, offloads)
READABLE(rte_eth_txmode, mq_mode, offloads)
READABLE(rte_eth_intr_conf, lsc, rxq, rmv)
WRITABLE(rte_eth_desc_lim, nb_max, nb_min, nb_align, nb_seg_max, nb_mtu_seg_max)
WRITABLE(rte_eth_dev_portconf, burst_size, ring_size, nb_queues)
WRITABLE(rte_eth_dev_module_info, type, eeprom_len)
WRITABLE(rte_eth_hairpin_cap, max_nb_queues)
WRITABLE(rte_eth_link, link_speed, link_duplex, link_autoneg, link_status)
WRITABLE(rte_eth_rxq_info, conf, scattered_rx, queue_state, nb_desc, rx_buf_size)
WRITABLE(rte_eth_txq_info, conf, nb_desc, queue_state)
WRITABLE(rte_eth_stats, ipackets, opackets, ibytes, obytes, imissed, ierrors, oerrors, rx_nombuf)

inline void from_json(const shell::Json& json, rte_eth_conf& value) {
    READ_FIELDS(link_speeds, lpbk_mode, rxmode, txmode, intr_conf)
    json.at("rss_conf").get_to(value.rx_adv_conf.rss_conf);
}

inline void to_json(shell::Json& json, const rte_eth_burst_mode& mode) {
    json = mode.info;
}

inline void to_json(shell::Json& json, const rte_eth_dev_info& value) {
    WRITE_FIELDS(driver_name, if_index, min_mtu, max_mtu, min_rx_bufsize, max_rx_pktlen,
                 max_rx_queues, max_tx_queues, max_mac_addrs, rx_offload_capa, tx_offload_capa,
                 rx_queue_offload_capa, tx_queue_offload_capa, reta_size, hash_key_size,
                 flow_type_rss_offloads, default_rxconf, default_txconf, rx_desc_lim, tx_desc_lim,
                 speed_capa, nb_rx_queues, nb_tx_queues, default_rxportconf, default_txportconf,
                 dev_capa)
    json["dev_flags"] = *value.dev_flags;
    json["device"] = rte_dev_name(value.device);
}
