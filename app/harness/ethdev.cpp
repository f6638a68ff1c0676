#include "harness/ethdev.h"

#include <sched.h>

#include <algorithm>

namespace mlxq::harness {

void check(int result, const char* call) {
    expect(result >= 0, "{} failed: {}", call, result < 0 ? rte_strerror(-result) : "");
}

// EAL pins the thread to its lcore's processor, which other programs may be using too.
void start_eal(std::vector<std::string> arguments) {
    static auto& words =
        *new std::vector(std::move(arguments));  // EAL may keep pointers into them.
    words.push_back(fmt::format("--lcores=0@{}", sched_getcpu()));
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    const bool started = rte_eal_init(static_cast<int>(words.size()), argv.data()) >= 0;
    expect(started, "EAL did not start: {}", rte_strerror(rte_errno));
    sched_setaffinity(0, sizeof allowed, &allowed);
}

Pool make_pool(const std::string& name, unsigned count, unsigned data_room, unsigned cache) {
    Pool pool(rte_pktmbuf_pool_create(name.c_str(), count, cache, 0,
                                      data_room + RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY),
              rte_mempool_free);
    check(pool ? 0 : -rte_errno, "rte_pktmbuf_pool_create");
    return pool;
}

void expect_no_leak(const rte_mempool& pool) {
    const unsigned back = rte_mempool_avail_count(&pool);
    expect(back == pool.size, "after close, a pool holds {} of its {} mbufs", back, pool.size);
}

EthPort::EthPort(const std::string& name,
                 const std::function<bool(const rte_eth_dev_info&)>& matches) {
    RTE_ETH_FOREACH_DEV(id) {
        CHECKED(rte_eth_dev_info_get, id, &info);
        if (matches(info)) {
            rte_ether_addr address{};
            CHECKED(rte_eth_macaddr_get, id, &address);
            std::ranges::copy(address.addr_bytes, mac.begin());
            return;
        }
    }
    throw std::runtime_error("the driver made no port for " + name);
}

const char* EthPort::missing_offload(uint64_t rx, uint64_t tx) const {
    rx &= ~info.rx_offload_capa;
    tx &= ~info.tx_offload_capa;
    return rx != 0   ? rte_eth_dev_rx_offload_name(rx & -rx)
           : tx != 0 ? rte_eth_dev_tx_offload_name(tx & -tx)
                     : nullptr;
}

void EthPort::start(const Settings& wanted, int socket) {
    settings = wanted;
    rte_eth_conf conf{};
    conf.rxmode.mtu = settings.mtu;
    conf.rxmode.offloads = settings.rx_offloads;
    conf.txmode.offloads = settings.tx_offloads;
    conf.intr_conf.rxq = settings.interrupts;
    conf.rxmode.mq_mode = settings.rss_types != 0 ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
    rte_eth_rss_conf& rss = conf.rx_adv_conf.rss_conf;
    rss.rss_hf = settings.rss_types;
    if (settings.rss_key) {
        rss.rss_key = settings.rss_key->data();
        rss.rss_key_len = settings.rss_key->size();
    }
    CHECKED(rte_eth_dev_configure, id, settings.rx_queues, settings.tx_queues, &conf);
    CHECKED(rte_eth_dev_set_mtu, id, settings.mtu);
    for (uint16_t queue = 0; queue < std::max(settings.rx_queues, settings.tx_queues); ++queue) {
        if (queue < settings.rx_queues) {
            CHECKED(rte_eth_rx_queue_setup, id, queue, settings.rx_size, socket, nullptr,
                    settings.rx_pool);
        }
        if (queue < settings.tx_queues) {
            CHECKED(rte_eth_tx_queue_setup, id, queue, settings.tx_size, socket, nullptr);
        }
    }
    CHECKED(rte_eth_dev_start, id);
}

std::string EthPort::rx_burst_mode() const {
    rte_eth_burst_mode mode{};
    return rte_eth_rx_burst_mode_get(id, 0, &mode) == 0 ? mode.info : "";
}

std::string EthPort::tx_burst_mode() const {
    rte_eth_burst_mode mode{};
    return rte_eth_tx_burst_mode_get(id, 0, &mode) == 0 ? mode.info : "";
}

rte_eth_stats EthPort::stats() const {
    rte_eth_stats stats{};
    CHECKED(rte_eth_stats_get, id, &stats);
    return stats;
}

}  // namespace mlxq::harness
