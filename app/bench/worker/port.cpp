#include "port.h"

#include <fmt/core.h>
#include <rte_malloc.h>
#include <rte_vect.h>

#include <algorithm>
#include <stdexcept>

namespace mlxq::bench {
namespace {

constexpr unsigned pool_cache = 256;

void check(int result, const char* call) {
    if (result < 0) {
        throw std::runtime_error(fmt::format("{} failed: {}", call, rte_strerror(-result)));
    }
}

rte_mempool* make_pool(unsigned card_port, const Workload& workload) {
    // Enough for a full Rx ring, and a whole frame behind each entry of the Tx ring.
    const unsigned chain = std::ranges::max(workload.frame_sizes) / RTE_MBUF_DEFAULT_DATAROOM + 1;
    const unsigned size = (1 + chain) * workload.queues * workload.descriptors + 8 * pool_cache;
    rte_mempool* pool =
        rte_pktmbuf_pool_create(fmt::format("bench{}", card_port).c_str(), size, pool_cache, 0,
                                RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    check(pool == nullptr ? -rte_errno : 0, "rte_pktmbuf_pool_create");
    return pool;
}

rte_eth_conf configuration(const Workload& workload) {
    rte_eth_conf conf{};
    const auto enable = [&](bool wanted, uint64_t rx, uint64_t tx) {
        conf.rxmode.offloads |= wanted ? rx : 0;
        conf.txmode.offloads |= wanted ? tx : 0;
    };
    enable(workload.rx_checksum, RTE_ETH_RX_OFFLOAD_CHECKSUM, 0);
    enable(workload.rss_hash, RTE_ETH_RX_OFFLOAD_RSS_HASH, 0);
    enable(workload.scatter, RTE_ETH_RX_OFFLOAD_SCATTER, RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
    enable(workload.fast_free, 0, RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE);
    enable(workload.tso_size != 0, 0, RTE_ETH_TX_OFFLOAD_TCP_TSO);
    enable(workload.tx_checksum, 0,
           RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
               RTE_ETH_TX_OFFLOAD_TCP_CKSUM);
    conf.rxmode.mtu = std::max<unsigned>(RTE_ETHER_MTU, std::ranges::max(workload.frame_sizes));
    if (workload.rss) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP;
    }
    return conf;
}

void require_offloads(uint64_t missing, const char* direction, const char* (*name)(uint64_t)) {
    if (missing != 0) {
        throw std::runtime_error(
            fmt::format("the port lacks the {} offload {}", direction, name(missing & -missing)));
    }
}

// net/mlx4 names no modes.
std::string burst_mode(decltype(&rte_eth_rx_burst_mode_get) get, uint16_t port) {
    rte_eth_burst_mode mode{};
    return get(port, 0, &mode) == 0 ? mode.info : "";
}

}  // namespace

uint64_t heap_in_use() {
    uint64_t bytes = 0;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

Port::Probe::Probe(const Driver& driver) {
    check(rte_dev_probe(driver.device.c_str()), "rte_dev_probe");
    const std::string name = driver.device.substr(0, driver.device.find(','));
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) {
        if (rte_eth_dev_info_get(port, &info) == 0 && name == rte_dev_name(info.device)) {
            id = port;
            return;
        }
    }
    throw std::runtime_error(name + " has no port");
}

Port::Probe::~Probe() {
    rte_eth_dev_stop(id);
    rte_eth_dev_close(id);
    rte_dev_remove(info.device);
}

Port::Port(const Driver& driver, const Workload& workload)
    : card_port_(driver.card_port),
      pool_(make_pool(driver.card_port, workload), rte_mempool_free),
      probe_(std::make_unique<Probe>(driver)) {
    const uint16_t usual_width = rte_vect_get_max_simd_bitwidth();
    rte_vect_set_max_simd_bitwidth(driver.portable ? uint16_t{RTE_VECT_SIMD_DISABLED}
                                                   : usual_width);
    const uint64_t heap_before = heap_in_use();
    start(workload);
    memory_bytes_ = heap_in_use() - heap_before;
    check_identity(driver);
    rte_vect_set_max_simd_bitwidth(usual_width);
}

void Port::close() {
    probe_.reset();
    if (const unsigned back = rte_mempool_avail_count(pool_.get()); back != pool_->size) {
        throw std::runtime_error(
            fmt::format("after close the pool holds {} of its {} mbufs", back, pool_->size));
    }
}

void Port::start(const Workload& workload) {
    const rte_eth_conf conf = configuration(workload);
    require_offloads(conf.rxmode.offloads & ~probe_->info.rx_offload_capa, "Rx",
                     rte_eth_dev_rx_offload_name);
    require_offloads(conf.txmode.offloads & ~probe_->info.tx_offload_capa, "Tx",
                     rte_eth_dev_tx_offload_name);
    check(rte_eth_dev_configure(id(), workload.queues, workload.queues, &conf),
          "rte_eth_dev_configure");
    check(rte_eth_dev_set_mtu(id(), conf.rxmode.mtu), "rte_eth_dev_set_mtu");
    for (unsigned queue = 0; queue < workload.queues; ++queue) {
        check(rte_eth_rx_queue_setup(id(), queue, workload.descriptors, rte_socket_id(), nullptr,
                                     pool_.get()),
              "rte_eth_rx_queue_setup");
        check(rte_eth_tx_queue_setup(id(), queue, workload.descriptors, rte_socket_id(), nullptr),
              "rte_eth_tx_queue_setup");
    }
    check(rte_eth_dev_start(id()), "rte_eth_dev_start");
    check(rte_eth_macaddr_get(id(), &mac_), "rte_eth_macaddr_get");
    // On a PF, net/mlx5 of DPDK 24.11.8 starts with no rule for the port's own address.
    if (std::string_view(probe_->info.driver_name) == "mlx5_pci") {
        check(rte_eth_promiscuous_enable(id()), "rte_eth_promiscuous_enable");
    }
}

void Port::check_identity(const Driver& driver) {
    if (driver.name != probe_->info.driver_name) {
        throw std::runtime_error(fmt::format("{} took the port", probe_->info.driver_name));
    }
    rx_mode_ = burst_mode(rte_eth_rx_burst_mode_get, id());
    tx_mode_ = burst_mode(rte_eth_tx_burst_mode_get, id());
    if (!rx_mode_.starts_with(driver.burst_mode) || !tx_mode_.starts_with(driver.burst_mode)) {
        throw std::runtime_error(fmt::format("the bursts are '{}' and '{}', not '{}'", rx_mode_,
                                             tx_mode_, driver.burst_mode));
    }
}

}  // namespace mlxq::bench
