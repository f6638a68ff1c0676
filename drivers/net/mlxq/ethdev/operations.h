// ethdev's entry points, gathered from the files that hold them.
#pragma once

#include "shared_port.h"

namespace mlxq {

// These read only shared memory and the kernel, so every process has them.
void add_information(eth_dev_ops& operations);
void add_statistics(eth_dev_ops& operations);

// Only the primary process has these.
void add_control(eth_dev_ops& operations);
void add_filters(eth_dev_ops& operations);
void add_flows(eth_dev_ops& operations);

// Gives ethdev the port's chosen bursts or, if it is not running, ones that do nothing.
void set_bursts(rte_eth_dev& dev, bool running);

// For driver_name=stock: gives the port's device the name of the card's stock driver.
void take_stock_name(const rte_eth_dev& dev);

// An entry point that calls `function(dev, arguments...)`, and reports what it throws.
template <auto function, typename... Arguments>
int entry(rte_eth_dev* dev, Arguments... arguments) {
    return guarded(dev->data->name, [&] { function(*dev, arguments...); });
}

template <auto function, typename... Arguments>
void void_entry(rte_eth_dev* dev, Arguments... arguments) {
    entry<function>(dev, arguments...);
}

}  // namespace mlxq
