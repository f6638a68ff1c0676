#include "kernel/sysfs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "file.h"
#include "kernel/netdev.h"

namespace mlxq::sim {
namespace {

namespace fs = std::filesystem;

constexpr const char* bond_name = "simbond";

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

// Replacing a file waits for the disk on some file systems, so an unchanged one is left alone.
bool holds(const fs::path& path, const std::string& line) {
    std::string text(line.size() + 2, '\0');
    const ssize_t size = read(File::open(path, O_RDONLY).get(), text.data(), text.size());
    return size >= 0 && text.substr(0, size) == line + '\n';
}

void link(const fs::path& name, const fs::path& target) {
    fs::create_directories(name.parent_path());
    fs::create_symlink(target.lexically_relative(name.parent_path()), name);
}

std::string rdma_name(const RunState& state, unsigned function) {
    const bool bonded = function == 0 && state.faults.active(Fault::bond);
    return bonded && !state.card().is_mlx4()
               ? "mlx5_bond_0"
               : fmt::format("{}_{}", state.card().driver(), function);
}

// Where one PCI function's directories lie.
struct Function {
    Function(const fs::path& directory, const RunState& state, unsigned index)
        : card(state.card()),
          index(index),
          sys(directory / "sys"),
          pci(sys / "devices/pci0000:3a" / pci_address(index)),
          verbs(pci / "infiniband" / rdma_name(state, index)) {}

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

void write_pcie_link(const Function& function, bool slow) {
    const char* speed = function.card.gigabits < 200 ? "8.0 GT/s PCIe" : "16.0 GT/s PCIe";
    const unsigned width = function.card.gigabits < 100 ? 8 : 16;
    put(function.pci / "max_link_speed", speed);
    put(function.pci / "max_link_width", width);
    put(function.pci / "current_link_speed", slow ? "2.5 GT/s PCIe" : speed);
    put(function.pci / "current_link_width", slow ? 4 : width);
}

std::string driver_of(const RunState& state, unsigned port) {
    if (state.is_bound(port)) {
        return fmt::format("{}_core", state.card().driver());
    }
    return state.faults.active(Fault::vfio, port) ? "vfio-pci" : "";
}

void write_pci(const Function& function, const RunState& state, unsigned port) {
    const std::string driver = driver_of(state, port);
    const unsigned id = function.card.pci_id;
    // rdma-core's providers recognise a device by its modalias, and none knows the ID 0xffff.
    const std::string alias = fmt::format("pci:v000015B3d{:08X}sv000015B3sd00000001bc02sc00i00",
                                          state.faults.active(Fault::no_provider) ? 0xffff : id);
    const fs::path& pci = function.pci;
    put(pci / "vendor", "0x15b3");
    put(pci / "device", fmt::format("{:#06x}", id));
    put(pci / "subsystem_vendor", "0x15b3");
    put(pci / "subsystem_device", "0x0001");
    put(pci / "class", "0x020000");
    put(pci / "numa_node", 0);
    if (!function.card.is_vf) {
        put(pci / "sriov_numvfs", state.faults.active(Fault::sriov, port) ? 1 : 0);
    }
    write_pcie_link(function, state.faults.active(Fault::slow_pcie, port));
    put(pci / "modalias", alias);
    put(pci / "uevent", fmt::format("DRIVER={}\nPCI_CLASS=20000\nPCI_ID=15B3:{:04X}\n"
                                    "PCI_SUBSYS_ID=15B3:0001\nPCI_SLOT_NAME={}\nMODALIAS={}",
                                    driver, id, pci_address(function.index), alias));
    const std::vector<std::string> no_bars(7, fmt::format("{0:#018x} {0:#018x} {0:#018x}", 0));
    put(pci / "resource", fmt::to_string(fmt::join(no_bars, "\n")));
    if (!driver.empty()) {
        link(function.sys / "bus/pci/drivers" / driver / pci.filename(), pci);
        link(pci / "driver", function.sys / "bus/pci/drivers" / driver);
    }
    link(pci / "subsystem", function.sys / "bus/pci");
    link(function.sys / "bus/pci/devices" / pci.filename(), pci);
}

void write_verbs(const Function& function) {
    const uint64_t guid = node_guid(function.index);
    put(function.verbs / "node_type", "1: CA");
    put(function.verbs / "node_guid",
        fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, guid >> 32 & 0xffff,
                    guid >> 16 & 0xffff, guid & 0xffff));
    put(function.verbs / "board_id", board_id);
    put(function.verbs / "fw_ver", firmware_version(function.card));
    function.register_in_class(function.verbs);
}

// The node is a link to /dev/null. Opening it is intercepted, and gives a context instead.
void write_uverbs(const Function& function, const fs::path& directory, bool beneath_function) {
    const std::string node = fmt::format("uverbs{}", function.index);
    const fs::path uverbs =
        (beneath_function ? function.pci : function.sys / "class") / "infiniband_verbs" / node;
    put(uverbs / "ibdev", function.verbs.filename().string());
    put(uverbs / "abi_version", function.card.is_mlx4() ? 4 : 1);
    put(uverbs / "dev", "1:3");
    if (beneath_function) {
        function.register_in_class(uverbs);
    }
    fs::create_directories(directory / "dev/infiniband");
    fs::create_symlink("/dev/null", directory / "dev/infiniband" / node);
}

std::vector<std::pair<fs::path, std::string>> live_files(const PortPaths& paths,
                                                         const RunState& state, unsigned port) {
    const Interface& interface = state.interfaces[port];
    const bool up = state.has_carrier(port);
    std::vector<std::pair<fs::path, std::string>> files{
        {paths.net / "address", fmt::format("{:02x}", fmt::join(interface.mac, ":"))},
        {paths.net / "mtu", std::to_string(interface.mtu)},
        {paths.net / "flags", fmt::format("{:#x}", interface.flags.load())},
        {paths.net / "carrier", up ? "1" : "0"},
        {paths.net / "operstate", up ? "up" : "down"},
        {paths.net / "speed", up ? std::to_string(state.card().gigabits * 1000) : "-1"},
        {paths.net / "statistics/rx_crc_errors", "0"},
        {paths.net / "statistics/rx_length_errors",
         std::to_string(state.ports[port].drops[Drop::over_mtu].value())}};
    if (!state.card().is_mlx4()) {
        files.emplace_back(paths.verbs / "hw_counters/out_of_buffer",
                           std::to_string(state.ports[port].drops[Drop::no_buffer].value()));
    }
    return files;
}

void write_port(const PortPaths& paths, const RunState& state, unsigned port) {
    put(paths.net / "dev_port", paths.position);
    put(paths.net / "ifindex", interface_index(port));
    put(paths.net / "type", 1);
    if (!state.card().is_mlx4() && !state.card().is_vf) {
        put(paths.net / "phys_port_name", fmt::format("p{}", paths.function.index));
    }
    put(paths.verbs / "link_layer",
        state.faults.active(Fault::infiniband, port) ? "InfiniBand" : "Ethernet");
    put(paths.verbs / "gids/0", fmt::format("fe80:0000:0000:0000:0000:00ff:fe00:{:04x}", port + 1));
    put(paths.verbs / "gid_attrs/types/0", "IB/RoCE v1");
    put(paths.verbs / "gid_attrs/ndevs/0", interface_name(port));
    for (const auto& [path, text] : live_files(paths, state, port)) {
        put(path, text);
    }
    if (state.has_interface(port)) {
        paths.function.register_in_class(paths.net);
    } else {
        fs::remove_all(paths.net);
    }
    if (!state.has_rdma_port(port)) {
        fs::remove_all(paths.position == 0 ? paths.function.verbs.parent_path() : paths.verbs);
    }
}

// The RDMA device has a port for each vport: the PF's, a VF's and, last, the uplink (mlx5_ib's
// ib_rep.c). The uplink keeps its interface, and the VF gets a representor.
void write_switchdev(const PortPaths& paths) {
    for (const char* vport : {"2", "3"}) {
        put(paths.function.verbs / "ports" / vport / "link_layer", "Ethernet");
    }
    const fs::path representor = paths.net.string() + "_0";
    put(representor / "phys_port_name", fmt::format("pf{}vf0", paths.function.index));
}

void write_bond_member(const PortPaths& paths) {
    const fs::path bond = paths.function.sys / "class/net" / bond_name;
    put(paths.net / "bonding_slave/mii_status", "up");
    link(paths.net / "master", bond);
    link(paths.net / fmt::format("upper_{}", bond_name), bond);
    link(bond / ("lower_" + paths.net.filename().string()), paths.net);
}

void write_modules(const fs::path& modules, const RunState& state) {
    const std::string driver = state.card().driver();
    put(modules / "ib_core/initstate", "live");
    put(modules / (driver + "_core/initstate"), "live");
    if (!state.faults.active(Fault::no_ib_driver)) {
        put(modules / (driver + "_ib/initstate"), "live");
    }
    if (!state.faults.active(Fault::no_uverbs)) {
        put(modules / "ib_uverbs/initstate", "live");
        put(modules.parent_path() / "class/infiniband_verbs/abi_version", 6);
    }
    if (state.card().is_mlx4() && !state.faults.active(Fault::no_en_driver)) {
        put(modules / "mlx4_en/initstate", "live");
    }
    if (state.card().is_mlx4()) {
        put(modules / "mlx4_core/parameters/log_num_mgm_entry_size",
            state.faults.active(Fault::no_steering) ? 10 : -1);
    }
}

void write_tree(const fs::path& root, const RunState& state) {
    const Faults& faults = state.faults;
    fs::create_directories(root / "dev");
    fs::create_directories(root / "sys/bus/pci/devices");
    fs::create_directories(root / "sys/class/infiniband");
    write_modules(root / "sys/module", state);
    for (unsigned port = 0; port < state.config.ports; ++port) {
        const PortPaths paths(root, state, port);
        const Function& function = paths.function;
        if (paths.position == 0 && !faults.active(Fault::remove, port)) {
            write_pci(function, state, port);
        }
        if (!state.is_bound(port)) {
            continue;
        }
        write_port(paths, state, port);
        if (port < 2 && faults.active(Fault::bond) && state.has_interface(port)) {
            write_bond_member(paths);
        }
        if (paths.position == 0 && state.has_rdma_port(port)) {
            write_verbs(function);
            if (faults.active(Fault::switchdev, port)) {
                write_switchdev(paths);
            }
            if (!faults.active(Fault::no_uverbs)) {
                write_uverbs(function, root, !faults.active(Fault::no_verbs_link, port));
            }
        }
    }
    for (const std::string& path : faults.hidden_paths()) {
        fs::remove_all(root.string() + path);
    }
}

// Other processes of the run write the tree too.
File lock_tree(const std::string& directory) {
    File file = File::open(directory, O_RDONLY | O_DIRECTORY);
    flock(file.get(), LOCK_EX);
    return file;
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

bool is_the_models(std::string_view path) {
    constexpr std::array prefixes{
        "/dev/infiniband",         "/sys/class/infiniband",    "/sys/class/net/simbond",
        "/sys/bus/pci/devices",    "/sys/bus/pci/drivers/mlx", "/sys/bus/auxiliary/devices",
        "/sys/devices/pci0000:3a", "/sys/module/mlx",          "/sys/module/ib_"};
    constexpr std::string_view interface = "/sys/class/net/sim";
    if (path.starts_with(interface) && !path.starts_with("/sys/class/net/simbond")) {
        path.remove_prefix(interface.size());
        return !path.empty() && path[0] >= '0' && path[0] <= '9' &&
               (path.size() == 1 || path[1] == '/');
    }
    return std::ranges::any_of(prefixes,
                               [&](const char* prefix) { return path.starts_with(prefix); });
}

void write_sysfs(const std::string& directory, RunState& state) {
    const File lock = lock_tree(directory);
    const uint64_t version = state.faults.sysfs_version();
    // The new tree is swapped in whole, so that no reader finds a device half written.
    const fs::path draft = directory + "/draft";
    write_tree(draft, state);
    for (const char* top : {"sys", "dev"}) {
        const fs::path current = fs::path(directory) / top;
        fs::create_directories(current);
        if (renameat2(AT_FDCWD, (draft / top).c_str(), AT_FDCWD, current.c_str(),
                      RENAME_EXCHANGE) != 0) {
            fs::remove_all(current);  // Some file systems cannot swap.
            fs::rename(draft / top, current);
        }
    }
    fs::remove_all(draft);
    state.sysfs_version = version;
}

void update_sysfs(const std::string& directory, RunState& state) {
    if (state.sysfs_version != state.faults.sysfs_version()) {
        write_sysfs(directory, state);
    }
}

bool is_live_file(std::string_view path) {
    constexpr std::array names{"/address",   "/mtu",   "/flags",         "/carrier",
                               "/operstate", "/speed", "/out_of_buffer", "/rx_length_errors"};
    return std::ranges::any_of(names, [&](const char* name) { return path.ends_with(name); });
}

File refresh_live_files(const std::string& directory, const RunState& state) {
    File lock = lock_tree(directory);
    for (unsigned port = 0; port < state.config.ports; ++port) {
        for (const auto& [path, text] : live_files({directory, state, port}, state, port)) {
            if (fs::exists(path) && !holds(path, text)) {
                put(path, text);
            }
        }
    }
    return lock;
}

}  // namespace mlxq::sim
