// DPDK's driver interface changes with each release. A plugin that linked DPDK would bring its own
// release into a program that has another, and run that release's constructors before it could
// object. So the plugin links none of DPDK: it looks at the program first, then loads the driver.
#pragma once

#include <optional>
#include <string>

namespace mlxq::loader {

// A function of the driver, which puts it ahead of the stock drivers.
constexpr const char* precede_symbol = "mlxq_precede_other_drivers";

// The DPDK that the program runs.
struct Host {
    void* symbols;  // For dlsym.
    bool is_static;
};

std::optional<Host> find_host();

// Such as "22.11".
std::string release_of(const Host& host);

// From any folder, or as part of the program.
bool is_driver_loaded();

// Returns the driver's handle, or refuses.
void* load_driver(const Host& host);

// Ends the process, as EAL would for a plugin that it cannot load. To go on would give the card
// to the stock driver, unnoticed.
[[noreturn]] void refuse(const std::string& reason);

}  // namespace mlxq::loader
