// The driver as EAL's PCI and virtual buses see it.
#include <dlfcn.h>
#include <rte_devargs.h>

#include "command_line.h"
#include "operations.h"
#include "port.h"
#include "processes.h"

namespace mlxq {
namespace {

constexpr const char* driver_name = "net_mlxq";
constexpr int pass_on = 1;

bool is_primary() {
    return rte_eal_process_type() == RTE_PROC_PRIMARY;
}

std::string devargs_of(const rte_device& device) {
    return device.devargs != nullptr && device.devargs->args != nullptr ? device.devargs->args : "";
}

// The first port of a device has the device's name, as programs look it up by that.
std::string port_name(const rte_device& device, size_t index) {
    return std::string(device.name) + (index == 0 ? "" : "_port" + std::to_string(index));
}

Devargs read_devargs(const rte_device& device) {
    Devargs devargs = parse_devargs(devargs_of(device));
    for (const std::string& note : devargs.notes) {
        log(RTE_LOG_NOTICE, "%s: %s", device.name, note.c_str());
    }
    return devargs;
}

// Makes all the ports or none, but for one of a pair that is set to InfiniBand.
void create_ports(rte_device& device, const std::vector<Location>& locations,
                  const Devargs& devargs) {
    std::vector<rte_eth_dev*> made;
    made.reserve(locations.size());  // Nothing may fail between making a port and noting it.
    for (const Location& location : locations) {
        try {
            made.push_back(&create_port(device, port_name(device, made.size()), location, devargs));
            log(RTE_LOG_INFO, "%s: %s, interface '%s', %s", made.back()->data->name,
                location.function.model()->name, location.interface.c_str(),
                shared_of(*made.back()).rx_choice.mode().c_str());
        } catch (const std::exception& failure) {
            const auto* error = dynamic_cast<const Error*>(&failure);
            if (error != nullptr && error->code() == EMEDIUMTYPE &&
                (!made.empty() || &location != &locations.back())) {
                log(RTE_LOG_NOTICE, "%s: %s", device.name, error->what());
                continue;
            }
            for (rte_eth_dev* dev : made) {
                close_port(*dev);
                rte_eth_dev_release_port(dev);
            }
            throw;
        }
    }
    for (rte_eth_dev* dev : made) {
        rte_eth_dev_probing_finish(dev);
    }
}

std::vector<Location> chosen_ports(const rte_pci_device& function, const Devargs& devargs) {
    if (!devargs.interface.empty()) {
        throw Error(EINVAL,
                    "iface does not go with a PCI address; use --vdev net_mlxq0,iface=NAME");
    }
    std::vector<Location> ports = locate_function(function_at(function.addr));
    if (!devargs.ports.empty()) {
        if (*devargs.ports.rbegin() >= ports.size()) {
            throw Error(EINVAL, "port=%u is not valid; this function has only port 0",
                        *devargs.ports.rbegin());
        }
        std::erase_if(ports,
                      [&](const Location& each) { return !devargs.ports.contains(each.port - 1); });
    }
    // Without -a, EAL probes every function. Two ports on one would each get every frame.
    if (function.device.devargs == nullptr) {
        std::erase_if(ports, [](const Location& each) { return is_named_by_vdev(each.interface); });
    }
    return ports;
}

// Returns whether the device is mlxq's.
bool take_function(rte_pci_device& function) {
    rte_device& device = function.device;
    if (!is_primary()) {
        const bool first = attach_port(device, port_name(device, 0));
        const bool may_have_two = find_model(function.id.device_id)->may_have_two_ports();
        return (may_have_two && attach_port(device, port_name(device, 1))) || first;
    }
    if (const std::string key = key_for_stock_driver(devargs_of(device)); !key.empty()) {
        log(RTE_LOG_NOTICE, "%s: leaving it to DPDK's own driver, which has '%s'", device.name,
            key.c_str());
        return false;
    }
    if (const std::optional<Problem> reason = reason_for_stock_driver(function_at(function.addr))) {
        log(RTE_LOG_NOTICE, "%s: leaving it to DPDK's own driver: %s", device.name,
            reason->line().c_str());
        return false;
    }
    const Devargs devargs = read_devargs(device);
    create_ports(device, chosen_ports(function, devargs), devargs);
    return true;
}

int probe_function(rte_pci_driver*, rte_pci_device* function) {
    bool taken = false;
    const int result = guarded(function->device.name, [&] { taken = take_function(*function); });
    return result != 0 || taken ? result : pass_on;
}

int probe_interface(rte_vdev_device* virtual_device) {
    rte_device& device = virtual_device->device;
    return guarded(device.name, [&] {
        if (!is_primary()) {
            if (!attach_port(device, device.name)) {
                throw Error(ENODEV, "the primary process has no such mlxq port");
            }
            return;
        }
        const Devargs devargs = read_devargs(device);
        if (!devargs.ports.empty()) {
            throw Error(EINVAL, "port does not go with iface, which names the port; leave it out");
        }
        create_ports(device, {locate_interface(devargs.interface)}, devargs);
    });
}

// Includes ports that another driver, such as netvsc or bonding, owns.
template <typename Visit>
void for_each_port(const rte_device& device, Visit visit) {
    for (rte_eth_dev& dev : std::span(rte_eth_devices, RTE_MAX_ETHPORTS)) {
        if (dev.state != RTE_ETH_DEV_UNUSED && dev.device == &device) {
            visit(dev);
        }
    }
}

template <typename BusDevice>
int remove_ports(BusDevice* bus_device) {
    for_each_port(bus_device->device, [](rte_eth_dev& dev) {
        if (is_primary() && dev.data->dev_started != 0) {
            rte_eth_dev_stop(dev.data->port_id);
        }
        rte_eth_dev_close(dev.data->port_id);
    });
    return 0;
}

void unmap_for_all_ports(const rte_device& device, Extent extent) {
    for_each_port(device, [&](rte_eth_dev& dev) { Port::of(dev).mrs().dma_unmap(extent); });
}

void map_for_all_ports(const rte_device& device, Extent extent) {
    MrCache* first = nullptr;  // A device has two ports at most.
    try {
        for_each_port(device, [&](rte_eth_dev& dev) {
            Port::of(dev).mrs().dma_map(extent);
            first = &Port::of(dev).mrs();
        });
    } catch (...) {
        if (first != nullptr) {
            first->dma_unmap(extent);
        }
        throw;
    }
}

// rte_dev_dma_map and rte_dev_dma_unmap report through rte_errno.
template <bool map, typename BusDevice>
int change_mapping(BusDevice* bus_device, void* start, uint64_t, size_t length) {
    const Extent extent = Extent::at(start, length);
    const int result = guarded(bus_device->device.name, [&] {
        if (!is_primary()) {
            throw Error(ENOTSUP, "only the primary process can map memory for the card");
        }
        (map ? map_for_all_ports : unmap_for_all_ports)(bus_device->device, extent);
    });
    return result == 0 ? 0 : -1;
}

constexpr auto pci_ids = [] {
    std::array<rte_pci_id, models.size() + 1> ids{};
    for (size_t index = 0; index < models.size(); ++index) {
        ids[index] = {RTE_CLASS_ANY_ID, mellanox, models[index].id, RTE_PCI_ANY_ID, RTE_PCI_ANY_ID};
    }
    return ids;
}();

rte_pci_driver pci_driver{
    .driver = {.name = driver_name},
    .probe = probe_function,
    .remove = remove_ports<rte_pci_device>,
    .dma_map = change_mapping<true, rte_pci_device>,
    .dma_unmap = change_mapping<false, rte_pci_device>,
    .id_table = pci_ids.data(),
    .drv_flags = RTE_PCI_DRV_INTR_LSC | RTE_PCI_DRV_INTR_RMV,
};

rte_vdev_driver vdev_driver{
    .driver = {.name = driver_name},
    .probe = probe_interface,
    .remove = remove_ports<rte_vdev_device>,
    .dma_map = change_mapping<true, rte_vdev_device>,
    .dma_unmap = change_mapping<false, rte_vdev_device>,
};

template <typename Driver>
Driver renamed(Driver driver, const char* name) {
    driver.driver.name = name;
    return driver;
}

// A bus may find the whole driver from the record that a device points at, so this gives a copy.
template <auto& driver>
const rte_driver* under_stock_name(const Capabilities& caps) {
    static const std::array copies{renamed(driver, "net_mlx4"), renamed(driver, "mlx5_pci")};
    return &copies[std::string_view(caps.family) == "mlx4" ? 0 : 1].driver;
}

}  // namespace

// ethdev reports the name in the device's driver record. The bus sets that once the probe has
// returned, so the record can be replaced only later, when the program first asks.
void take_stock_name(const rte_eth_dev& dev) {
    const rte_driver*& record = dev.device->driver;
    if (record == &pci_driver.driver) {
        record = under_stock_name<pci_driver>(shared_of(dev).capabilities);
    } else if (record == &vdev_driver.driver) {
        record = under_stock_name<vdev_driver>(shared_of(dev).capabilities);
    }
}

// The bus offers a device to its drivers in the order of their loading. loader/autoload.cpp calls
// this too, as EAL's plugin directory is loaded in no particular order.
extern "C" [[gnu::visibility("default")]] void mlxq_precede_other_drivers() {
    TAILQ_HEAD(Drivers, rte_pci_driver);
    while (rte_pci_driver* earlier = TAILQ_PREV(&pci_driver, Drivers, next)) {
        rte_pci_unregister(&pci_driver);
        TAILQ_INSERT_BEFORE(earlier, &pci_driver, next);
    }
}

namespace {

// A program that links net/mlx5, as testpmd does, loads it before any plugin.
void register_pci_driver() {
    rte_pci_register(&pci_driver);
    if (dlsym(RTLD_DEFAULT, "rte_pmd_mlx5_get_dyn_flag_names") != nullptr) {
        mlxq_precede_other_drivers();
    }
}

// If asked to be safe across fork, libibverbs calls madvise on each ring and MR, which fails on
// part of a hugepage unless it is told to look the page size up. Its ibv_fork_init reads that
// setting, and may have run already, in a program that used verbs before it loaded the driver.
void allow_fork_safety_on_hugepages() {
    setenv("RDMAV_HUGEPAGES_SAFE", "1", 0);
    for (const char* name : {"RDMAV_FORK_SAFE", "IBV_FORK_SAFE"}) {
        if (const char* value = getenv(name); value != nullptr && strcmp(value, "0") != 0) {
            ibv_fork_init();
        }
    }
}

RTE_INIT(register_drivers) {
    // Lets libibverbs free its side of an object whose device is gone. It reads this only once.
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
    allow_fork_safety_on_hugepages();
    register_pci_driver();
    rte_vdev_register(&vdev_driver);
    report_missing_devices();
}

}  // namespace
}  // namespace mlxq
