#include "kernel/sysfs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "file.h"
#include "kernel/netdev.h"

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

// Renames into place, so that a reader never sees half of it.
template <typename T>
void put(const fs::path& path, const T& value) {
    fs::create_directories(path.parent_path());
    const std::string text = fmt::format("{}\n", value);
    const std::string draft = fmt::format("{}.{}", path.string(), getpid());
    if (write(File::open(draft, O_WRONLY | O_CREAT | O_TRUNC).get(), text.data(), text.size()) <
        0) {
        throw_errno(draft);
    }
    fs::rename(draft, path);
}

void link(const fs::path& name, const fs::path& target) {
    fs::create_directories(name.parent_path());
    fs::create_symlink(target.lexically_relative(name.parent_path()), name);
}

// Where one PCI function's directories lie.
struct Function {
    Function(const fs::path& directory, const RunState& state, unsigned index)
        : card(state.card()),
          index(index),
          sys(directory / "sys"),
          pci(sys / "devices/pci0000:3a" / pci_address(index)),
          verbs(pci / "infiniband" / fmt::format("{}_{}", card.driver(), index)) {}

    // Lists a directory of the function under a class, as the kernel does.
    void register_in_class(const fs::path& directory) const {
        link(directory / "device", pci);
        link(sys / "class" / directory.parent_path().filename() / directory.filename(), directory);
    }

    const CardType& card;
    unsigned index;
    fs::path sys;
    fs::path pci;
    fs::path verbs;
};

struct PortPaths {
    PortPaths(const fs::path& directory, const RunState& state, unsigned port)
        : function(directory, state, port / state.card().ports_per_function()),
          position(port % state.card().ports_per_function()),
          net(function.pci / "net" / interface_name(port)),
          verbs(function.verbs / "ports" / std::to_string(position + 1)) {}

    Function function;
    unsigned position;
    fs::path net;
    fs::path verbs;
};

void write_pci(const Function& function) {
    const unsigned id = function.card.pci_id;
    const std::string driver = fmt::format("{}_core", function.card.driver());
    const std::string alias =
        fmt::format("pci:v000015B3d{:08X}sv000015B3sd00000001bc02sc00i00", id);
    const fs::path& pci = function.pci;
    put(pci / "vendor", "0x15b3");
    put(pci / "device", fmt::format("{:#06x}", id));
    put(pci / "subsystem_vendor", "0x15b3");
    put(pci / "subsystem_device", "0x0001");
    put(pci / "class", "0x020000");
    put(pci / "numa_node", 0);
    put(pci / "modalias", alias);
    put(pci / "uevent", fmt::format("DRIVER={}\nPCI_CLASS=20000\nPCI_ID=15B3:{:04X}\n"
                                    "PCI_SUBSYS_ID=15B3:0001\nPCI_SLOT_NAME={}\nMODALIAS={}",
                                    driver, id, pci_address(function.index), alias));
    const std::vector<std::string> no_bars(7, fmt::format("{0:#018x} {0:#018x} {0:#018x}", 0));
    put(pci / "resource", fmt::to_string(fmt::join(no_bars, "\n")));
    link(function.sys / "bus/pci/drivers" / driver / pci.filename(), pci);
    link(pci / "driver", function.sys / "bus/pci/drivers" / driver);
    link(pci / "subsystem", function.sys / "bus/pci");
    link(function.sys / "bus/pci/devices" / pci.filename(), pci);
}

void write_verbs(const Function& function, const fs::path& directory) {
    const uint64_t guid = node_guid(function.index);
    put(function.verbs / "node_type", "1: CA");
    put(function.verbs / "node_guid",
        fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, guid >> 32 & 0xffff,
                    guid >> 16 & 0xffff, guid & 0xffff));
    put(function.verbs / "board_id", board_id);
    put(function.verbs / "fw_ver", firmware_version(function.card));
    function.register_in_class(function.verbs);

    // The node is the null device, until it is opened.
    const std::string node = fmt::format("uverbs{}", function.index);
    const fs::path uverbs = function.pci / "infiniband_verbs" / node;
    put(uverbs / "ibdev", function.verbs.filename().string());
    put(uverbs / "abi_version", function.card.is_mlx4() ? 4 : 1);
    put(uverbs / "dev", "1:3");
    function.register_in_class(uverbs);
    fs::create_directories(directory / "dev/infiniband");
    fs::create_symlink("/dev/null", directory / "dev/infiniband" / node);
}

void write_port(const PortPaths& paths, unsigned port) {
    put(paths.net / "dev_port", paths.position);
    put(paths.net / "ifindex", interface_index(port));
    put(paths.net / "type", 1);
    paths.function.register_in_class(paths.net);
    put(paths.verbs / "link_layer", "Ethernet");
    put(paths.verbs / "gids/0", fmt::format("fe80:0000:0000:0000:0000:00ff:fe00:{:04x}", port + 1));
    put(paths.verbs / "gid_attrs/types/0", "IB/RoCE v1");
    put(paths.verbs / "gid_attrs/ndevs/0", interface_name(port));
}

}  // namespace

unsigned function_count(const RunState& state) {
    const unsigned each = state.card().ports_per_function();
    return round_up(state.config.ports, each) / each;
}

std::string pci_address(unsigned function) {
    return fmt::format("0000:3b:00.{}", function);
}

uint64_t node_guid(unsigned function) {
    return 0x020000fffe000001 + function;
}

std::string interface_name(unsigned port) {
    return fmt::format("sim{}", port);
}

std::string firmware_version(const CardType& card) {
    return fmt::format("{}.{}.{}", card.firmware.major, card.firmware.minor, card.firmware.patch);
}

void write_sysfs(const std::string& directory, const RunState& state) {
    put(fs::path(directory) / "sys/class/infiniband_verbs/abi_version", 6);
    for (unsigned index = 0; index < function_count(state); ++index) {
        const Function function(directory, state, index);
        write_pci(function);
        write_verbs(function, directory);
    }
    for (unsigned port = 0; port < state.config.ports; ++port) {
        write_port({directory, state, port}, port);
    }
    refresh_live_files(directory, state);
}

bool is_live_file(std::string_view path) {
    constexpr std::array names{"/address", "/mtu",       "/flags",
                               "/carrier", "/operstate", "/out_of_buffer"};
    return std::ranges::any_of(names, [&](const char* name) { return path.ends_with(name); });
}

void refresh_live_files(const std::string& directory, const RunState& state) {
    for (unsigned port = 0; port < state.config.ports; ++port) {
        const PortPaths paths(directory, state, port);
        const Interface& interface = state.interfaces[port];
        put(paths.net / "address", fmt::format("{:02x}", fmt::join(interface.mac, ":")));
        put(paths.net / "mtu", interface.mtu.load());
        put(paths.net / "flags", fmt::format("{:#x}", interface.flags.load()));
        put(paths.net / "carrier", state.link_up(port) ? 1 : 0);
        put(paths.net / "operstate", state.link_up(port) ? "up" : "down");
        if (!state.card().is_mlx4()) {
            put(paths.verbs / "hw_counters/out_of_buffer",
                state.ports[port].drops[Drop::no_buffer].value());
        }
    }
}

}  // namespace mlxq::sim
