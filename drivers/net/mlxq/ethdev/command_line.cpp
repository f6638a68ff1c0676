#include "command_line.h"

#include <bus_driver.h>
#include <rte_devargs.h>

#include "base/error.h"
#include "device/devargs.h"
#include "host/problems.h"

namespace mlxq {
namespace {

// EAL's scan also leaves out a device that has no driver in the kernel.
void check_address(const char* address) {
    const sysfs::Path bus = rte_pci_get_sysfs_path();
    const PciFunction function(bus / address);
    if (!sysfs::has(function.path())) {
        throw Error(ENODEV, "%s", problem::no_such_device(functions_in(bus)).cause.c_str());
    }
    if (function.model() != nullptr && function.driver().empty()) {
        if (const std::optional<Problem> obstacle = find_obstacle(function)) {
            throw Error(ENODEV, "%s", obstacle->line().c_str());
        }
    }
}

int check_addresses() {
    const rte_devargs* given = nullptr;
    RTE_EAL_DEVARGS_FOREACH("pci", given) {
        rte_pci_addr parsed{};
        char address[PCI_PRI_STR_SIZE];
        if (given->policy != RTE_DEV_ALLOWED || rte_pci_addr_parse(given->name, &parsed) != 0) {
            continue;
        }
        rte_pci_device_name(&parsed, address, sizeof address);
        // This address is the usual way to allow no device, as Open vSwitch's users do.
        if (std::string_view(address) != "0000:00:00.0") {
            guarded(address, [&] { check_address(address); });
        }
    }
    return 0;
}

}  // namespace

bool is_named_by_vdev(const std::string& interface) {
    const rte_devargs* given = nullptr;
    RTE_EAL_DEVARGS_FOREACH("vdev", given) {
        if (std::string_view(given->name).starts_with("net_mlxq") && given->args != nullptr &&
            interface_in(given->args) == interface) {
            return true;
        }
    }
    return false;
}

// A bus without devices, because only a bus is called once EAL has read its arguments.
void report_missing_devices() {
    static rte_bus bus{
        .name = "mlxq",
        .scan = check_addresses,
        .probe = [] { return 0; },
        .find_device = [](const rte_device*, rte_dev_cmp_t, const void*) -> rte_device* {
            return nullptr;
        },
    };
    rte_bus_register(&bus);
}

}  // namespace mlxq
