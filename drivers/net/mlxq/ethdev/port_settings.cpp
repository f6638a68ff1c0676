// A port's configuration, MTU and RSS. Where the card's stock driver makes do with a setting, the
// port takes the nearest that works, and a warning says what that is.
#include <cinttypes>
#include <numeric>

#include "port.h"

namespace mlxq {

// As with net/mlx5, each call begins again from the default RSS key and RETA.
void Port::configure() {
    require_present();
    const char* name = dev_.data->name;
    const rte_eth_conf& wanted = dev_.data->dev_conf;
    if ((wanted.rxmode.mq_mode & ~RTE_ETH_MQ_RX_RSS_FLAG) != 0 ||
        wanted.txmode.mq_mode != RTE_ETH_MQ_TX_NONE) {
        log(RTE_LOG_WARNING, "%s: there is no DCB or VMDq, so only RSS picks a queue", name);
    }
    if (wanted.lpbk_mode != 0 && !shared_.capabilities.is_lenient) {
        throw Error(ENOTSUP, "there is no loopback mode; set lpbk_mode to 0, or use net/mlx5");
    }
    if (wanted.lpbk_mode != 0) {
        log(RTE_LOG_WARNING, "%s: there is no loopback mode, so frames leave on the wire", name);
    }
    if (wanted.link_speeds != RTE_ETH_LINK_SPEED_AUTONEG) {
        log(RTE_LOG_NOTICE, "%s: link_speeds has no effect; set the speed with ethtool", name);
    }
    const bool spreads = (wanted.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG) != 0;
    RssConfig rss{.queues = std::vector<uint16_t>(std::max<unsigned>(dev_.data->nb_rx_queues, 1)),
                  .types = spreads ? wanted.rx_adv_conf.rss_conf.rss_hf : 0,
                  .key = configured_key(),
                  .is_ports_own = true};
    std::iota(rss.queues.begin(), rss.queues.end(), 0);
    set_rss(rss);
    reta_made_for_ = std::move(rss.queues);
    try {
        shared_.netdev.set_mtu(dev_.data->mtu);
    } catch (const Error& error) {
        log(RTE_LOG_WARNING, "%s: the interface keeps MTU %u: %s", name,
            shared_.netdev.mtu().value_or(RTE_ETHER_MTU), error.what());
    }
    choose_bursts();
}

// The hash of a TCP or UDP packet over IPv6 takes just 40 bytes of a longer key, on any card.
RssKey Port::configured_key() const {
    const rte_eth_rss_conf& rss = dev_.data->dev_conf.rx_adv_conf.rss_conf;
    if (rss.rss_key == nullptr) {
        return default_rss_key;
    }
    if (rss.rss_key_len == sizeof(RssKey) || !shared_.capabilities.is_lenient) {
        return rss_key_from(rss.rss_key, rss.rss_key_len);
    }
    const bool is_longer = rss.rss_key_len > sizeof(RssKey);
    log(RTE_LOG_WARNING, "%s: the RSS key has %u bytes, and the card takes %zu; using %s",
        dev_.data->name, rss.rss_key_len, sizeof(RssKey),
        is_longer ? "the first of them" : "the default key");
    return is_longer ? load<RssKey>(rss.rss_key) : default_rss_key;
}

// A stopped port's queues may yet be replaced, so the start checks those.
void Port::set_mtu(unsigned mtu) {
    require_present();
    shared_.netdev.set_mtu(mtu);
    for (uint16_t index = 0; shared_.running && index < dev_.data->nb_rx_queues; ++index) {
        if (queue(Direction::rx, index)) {
            rx_queue(index).check_room(mtu);
        }
    }
}

void Port::set_rss(const RssConfig& wanted) {
    const RssConfig rss = backend_->nearest_rss(wanted);
    backend_->check_rss(rss);
    change_filters([&](Filters& filters) { filters.rss = rss; });
    if (rss.queues.size() != wanted.queues.size()) {
        log(RTE_LOG_WARNING,
            "%s: this card spreads over a power of two of queues, so RSS uses %zu of the %zu",
            dev_.data->name, rss.queues.size(), wanted.queues.size());
    }
    if (rss.types != wanted.types) {
        log(RTE_LOG_WARNING,
            "%s: this card cannot hash just the RSS types %#" PRIx64 ", so it hashes %#" PRIx64,
            dev_.data->name, wanted.types, rss.types);
    }
}

void Port::set_reta(std::vector<uint16_t> table) {
    RssConfig rss = steering_.filters().rss;
    rss.queues = std::move(table);
    set_rss(rss);
    reta_made_for_.clear();
}

void Port::spread_over_queues_set_up() {
    RssConfig rss = steering_.filters().rss;
    rss.queues = queues_set_up(Direction::rx);
    if (!reta_made_for_.empty() && !rss.queues.empty() && rss.queues != reta_made_for_) {
        set_rss(rss);
        reta_made_for_ = std::move(rss.queues);
    }
}

}  // namespace mlxq
