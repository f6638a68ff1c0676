// DPDK's driver interface, the driver's log, and all that differs between DPDK releases.
#pragma once

#include <bus_pci_driver.h>
#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <rte_flow_driver.h>
#include <rte_telemetry.h>
#include <rte_version.h>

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

}  // namespace mlxq
