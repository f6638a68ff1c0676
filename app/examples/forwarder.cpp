// Forwards between ports 0 and 1, or back out of a single port. RSS spreads the flows over the
// cores, and each core has its own queues, so they share nothing. Ctrl-C ends it.
//
//     sudo ./forwarder -d "$(mlxq plugin)" -l 0-3 -a 3b:00.0 -a 3b:00.1
//     mlxq sim --wire gen -- ./forwarder -d "$(mlxq plugin)" -l 0-1 --no-huge -m 512 -a 3b:00.0
#include <rte_ethdev.h>

#include <atomic>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <initializer_list>

namespace {

constexpr uint16_t burst_size = 32;
constexpr uint16_t ring_size = 1024;
constexpr unsigned cache_size = 256;

std::atomic<bool> stopping;
uint16_t port_count;

void check(int result, const char* action) {
    if (result < 0) {
        rte_exit(EXIT_FAILURE, "cannot %s: %s\n", action, rte_strerror(-result));
    }
}

// A ConnectX-3 spreads only over a power of two of queues.
void start_port(uint16_t port, uint16_t queues) {
    rte_eth_dev_info info;
    check(rte_eth_dev_info_get(port, &info), "ask about a port");
    rte_eth_conf conf{};
    conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    conf.rx_adv_conf.rss_conf.rss_hf =
        (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP) & info.flow_type_rss_offloads;
    // A Tx queue's mbufs all come from one pool, and none is shared.
    conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE & info.tx_offload_capa;
    check(rte_eth_dev_configure(port, queues, queues, &conf), "configure a port");

    char name[RTE_MEMPOOL_NAMESIZE];
    std::snprintf(name, sizeof name, "port%u", port);
    const int socket = rte_eth_dev_socket_id(port);
    rte_mempool* pool = rte_pktmbuf_pool_create(name, queues * 2 * (ring_size + cache_size),
                                                cache_size, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
    check(pool == nullptr ? -rte_errno : 0, "make a pool");
    for (uint16_t queue = 0; queue < queues; ++queue) {
        check(rte_eth_rx_queue_setup(port, queue, ring_size, socket, nullptr, pool), "set up Rx");
        check(rte_eth_tx_queue_setup(port, queue, ring_size, socket, nullptr), "set up Tx");
    }
    check(rte_eth_promiscuous_enable(port), "take every address");
    check(rte_eth_dev_start(port), "start a port");
}

int forward(void*) {
    const uint16_t queue = rte_lcore_index(-1);
    uint64_t forwarded = 0;
    uint64_t dropped = 0;
    while (!stopping.load(std::memory_order_relaxed)) {
        for (uint16_t port = 0; port < port_count; ++port) {
            rte_mbuf* packets[burst_size];
            const uint16_t count = rte_eth_rx_burst(port, queue, packets, burst_size);
            const uint16_t sent = rte_eth_tx_burst(port_count - 1 - port, queue, packets, count);
            rte_pktmbuf_free_bulk(packets + sent, count - sent);
            forwarded += sent;
            dropped += count - sent;
        }
    }
    std::printf("queue %u: %" PRIu64 " forwarded, %" PRIu64 " dropped\n", queue, forwarded,
                dropped);
    return 0;
}

}  // namespace

int main(int argc, char** argv) {
    check(rte_eal_init(argc, argv) < 0 ? -rte_errno : 0, "start EAL");
    port_count = rte_eth_dev_count_avail();
    if (port_count != 1 && port_count != 2) {
        rte_exit(EXIT_FAILURE, "there are %u ports; name one or two with -a\n", port_count);
    }
    for (const int number : {SIGINT, SIGTERM}) {
        std::signal(number, [](int) { stopping = true; });
    }
    for (uint16_t port = 0; port < port_count; ++port) {
        start_port(port, rte_lcore_count());
    }
    std::printf("Forwarding on %u cores\n", rte_lcore_count());
    std::fflush(stdout);

    rte_eal_mp_remote_launch(forward, nullptr, CALL_MAIN);
    rte_eal_mp_wait_lcore();
    for (uint16_t port = 0; port < port_count; ++port) {
        check(rte_eth_dev_stop(port), "stop a port");
        check(rte_eth_dev_close(port), "close a port");
    }
    return rte_eal_cleanup();
}
