// On Arm, DPDK 22.11 declares this header's functions without C linkage.
extern "C" {
#include <rte_vect.h>
}

#include "port.h"

#include <rte_flow.h>
#include <rte_malloc.h>

#include <algorithm>
#include <fstream>

// The stock drivers call this as they load. libibverbs would then read /proc/self/smaps for each
// ring, which under callgrind takes longer than all the rest. These programs never fork.
extern "C" int ibv_fork_init() {
    return 0;
}

namespace mlxq::bench {
namespace {

using harness::EthPort;
using harness::expect;

constexpr unsigned pool_cache = 256;
constexpr unsigned eal_megabytes = 384;

bool has_enough_hugepages() {
    uint64_t free_pages = 0;
    uint64_t page_kilobytes = 0;
    std::ifstream meminfo("/proc/meminfo");
    for (std::string word; meminfo >> word;) {
        if (word == "HugePages_Free:") {
            meminfo >> free_pages;
        } else if (word == "Hugepagesize:") {
            meminfo >> page_kilobytes;
        }
    }
    return free_pages * page_kilobytes >> 10 >= eal_megabytes;
}

uint64_t offload_bits(const std::vector<std::string>& names, const char* (*name_of)(uint64_t)) {
    uint64_t bits = 0;
    for (const std::string& name : names) {
        uint64_t bit = 1;
        while (bit != 0 && name != name_of(bit)) {
            bit <<= 1;
        }
        expect(bit != 0, "DPDK has no offload {}", name);
        bits |= bit;
    }
    return bits;
}

// Enough mbufs for full Rx rings, and for a whole frame behind each entry of the Tx rings.
unsigned pool_size(const Workload& workload) {
    const unsigned chain = std::ranges::max(workload.frame_sizes) / RTE_MBUF_DEFAULT_DATAROOM + 1;
    return (1 + chain) * workload.queues * workload.descriptors + 8 * pool_cache;
}

harness::Settings settings_for(const Workload& workload, rte_mempool& pool) {
    harness::Settings settings{.rx_pool = &pool};
    settings.rx_offloads = offload_bits(rx_offloads_of(workload), rte_eth_dev_rx_offload_name);
    settings.tx_offloads = offload_bits(tx_offloads_of(workload), rte_eth_dev_tx_offload_name);
    settings.rx_queues = settings.tx_queues = workload.queues;
    settings.rx_size = settings.tx_size = workload.descriptors;
    settings.mtu = std::max<unsigned>(RTE_ETHER_MTU, std::ranges::max(workload.frame_sizes));
    settings.rss_types = workload.rss ? RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP : 0;
    return settings;
}

void mark_every_frame(uint16_t port) {
    rte_flow_attr attributes{};
    attributes.ingress = 1;
    const rte_flow_action_mark mark{workload_mark};
    const rte_flow_action_queue queue{0};
    std::array<rte_flow_item, 2> pattern{};
    pattern[0].type = RTE_FLOW_ITEM_TYPE_ETH;
    const std::array<rte_flow_action, 3> actions{
        {{RTE_FLOW_ACTION_TYPE_MARK, &mark}, {RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {}}};
    rte_flow_error error{};
    const rte_flow* rule =
        rte_flow_create(port, &attributes, pattern.data(), actions.data(), &error);
    expect(rule != nullptr, "the rule that marks was refused: {}", rte_strerror(rte_errno));
}

EthPort* probe(const std::string& device) {
    CHECKED(rte_dev_probe, device.c_str());
    const std::string name = device.substr(0, device.find(','));
    return new EthPort(name, [&](const auto& info) { return name == rte_dev_name(info.device); });
}

void close_and_remove(EthPort* port) {
    rte_eth_dev_stop(port->id);
    rte_eth_dev_close(port->id);
    rte_dev_remove(port->info.device);
    delete port;
}

}  // namespace

// The stock drivers load first, so they get PCI addresses and mlxq gets interface names. No card
// has the allowed address: devices are probed as they are needed.
void start_eal(const std::string& plugin, bool wants_hugepages) {
    const bool huge = wants_hugepages && has_enough_hugepages();
    harness::start_eal({"mlxq", "-dlibrte_net_mlx4.so", "-dlibrte_net_mlx5.so", "-d" + plugin,
                        "--allow=0000:00:00.0", huge ? "--in-memory" : "--no-huge",
                        fmt::format("-m{}", eal_megabytes), "--iova-mode=va", "--no-shconf",
                        "--no-telemetry", "--log-level=warning"});
}

uint64_t heap_in_use() {
    uint64_t bytes = 0;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

Port::Port(const Driver& driver, const Workload& workload)
    : card_port_(driver.card_port),
      pool_(harness::make_pool(fmt::format("bench{}", card_port_), pool_size(workload),
                               RTE_MBUF_DEFAULT_DATAROOM, pool_cache)),
      port_(probe(driver.device), close_and_remove) {
    const harness::Settings settings = settings_for(workload, *pool_);
    if (const char* offload = port_->missing_offload(settings.rx_offloads, settings.tx_offloads)) {
        throw std::runtime_error(fmt::format("the port lacks the offload {}", offload));
    }
    const uint16_t usual_width = rte_vect_get_max_simd_bitwidth();
    rte_vect_set_max_simd_bitwidth(driver.portable ? uint16_t{RTE_VECT_SIMD_DISABLED}
                                                   : usual_width);
    const uint64_t heap_before = heap_in_use();
    port_->start(settings, rte_socket_id());
    // On a PF, net/mlx5 of DPDK 24.11.8 starts with no rule for the port's own address.
    if (port_->is("mlx5_pci")) {
        CHECKED(rte_eth_promiscuous_enable, id());
    }
    if (workload.vlan_filter) {
        CHECKED(rte_eth_dev_vlan_filter, id(), workload_vlan, 1);
    }
    if (workload.mark) {
        mark_every_frame(id());
    }
    memory_bytes_ = heap_in_use() - heap_before;
    rte_vect_set_max_simd_bitwidth(usual_width);

    expect(port_->is(driver.name), "{} took the port", port_->info.driver_name);
    const std::string rx = port_->rx_burst_mode();
    const std::string tx = port_->tx_burst_mode();
    expect(rx.starts_with(driver.burst_mode) && tx.starts_with(driver.burst_mode),
           "the bursts are '{}' and '{}', not '{}'", rx, tx, driver.burst_mode);
    // Either driver would only warn, and go on with a plain queue.
    expect(driver.device.find("mprq_en=1") == std::string::npos || rx.find("striding") != rx.npos ||
               rx.find("Multi-Packet") != rx.npos || rx.find("MPRQ") != rx.npos,
           "the Rx burst '{}' has no strides", rx);
}

void Port::close() {
    port_.reset();
    harness::expect_no_leak(*pool_);
}

}  // namespace mlxq::bench
