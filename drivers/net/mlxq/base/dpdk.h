// DPDK's driver interface, the driver's log, and all that differs between DPDK releases.
#pragma once

#include <bus_pci_driver.h>
#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <rte_flow_driver.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include <type_traits>

namespace mlxq {

[[gnu::format(printf, 2, 3), gnu::cold]] void log(uint32_t level, const char* format, ...);

inline void add_number(rte_tel_data* dictionary, const char* name, uint64_t value) {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
    rte_tel_data_add_dict_uint(dictionary, name, value);
#else
    rte_tel_data_add_dict_u64(dictionary, name, value);
#endif
}

// A list ends with RTE_PTYPE_UNKNOWN before 24.03, and comes with its length since.
template <auto list_of>
#if RTE_VERSION >= RTE_VERSION_NUM(24, 3, 0, 0)
const uint32_t* supported_ptypes(rte_eth_dev* dev, size_t* count) {
    *count = list_of(*dev).size() - 1;
#else
const uint32_t* supported_ptypes(rte_eth_dev* dev) {
#endif
    return list_of(*dev).data();
}

// The counters of each queue are in rte_eth_stats before 25.11, and apart and optional since.
#if RTE_VERSION >= RTE_VERSION_NUM(25, 11, 0, 0)
using QueueStats = eth_queue_stats;

template <int (*get)(rte_eth_dev*, rte_eth_stats*, QueueStats*)>
constexpr eth_stats_get_t stats_getter = get;
#else
using QueueStats = rte_eth_stats;

template <int (*get)(rte_eth_dev*, rte_eth_stats*, QueueStats*)>
int stats_getter(rte_eth_dev* dev, rte_eth_stats* stats) {
    return get(dev, stats, stats);
}
#endif

// Unsigned before 25.11.
using DescriptorCount = std::invoke_result_t<eth_rx_queue_count_t, void*>;

}  // namespace mlxq
