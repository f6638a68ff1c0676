#include "port.h"

#include <fmt/core.h>
#include <rte_alarm.h>
#include <rte_dev.h>
#include <rte_ethdev.h>

#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "eal.h"
#include "object.h"

namespace mlxq::fabric {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// EAL's start, and ethdev's control functions, are not thread-safe.
std::mutex control_path;
// By DPDK's names. Never destroyed, as a program may close its endpoint in an exit handler.
std::set<std::string>& ports_in_use = *new std::set<std::string>;

std::string unused_mlxq_name() {
    for (unsigned number = 0;; ++number) {
        if (std::string name = fmt::format("net_mlxq_fabric{}", number);
            !ports_in_use.contains(name)) {
            return name;
        }
    }
}

bool is_memif(const Device& device) {
    return device.name.starts_with("net_memif");
}

bool is_memif_client(const Device& device) {
    return is_memif(device) && device.devargs.find("role=server") == std::string::npos;
}

bool gets_link(uint16_t port) {
    for (const auto deadline = Clock::now() + 1s; Clock::now() < deadline;) {
        if (rte_eth_link link{};
            rte_eth_link_get_nowait(port, &link) == 0 && link.link_status != 0) {
            return true;
        }
        std::this_thread::sleep_for(1ms);
    }
    return false;
}

void run_on_interrupt_thread(const std::function<void()>& work) {
    using Task = std::packaged_task<void()>;
    const auto run = [](void* task) { (*std::unique_ptr<Task>(static_cast<Task*>(task)))(); };
    auto* task = new Task(work);
    const std::future<void> done = task->get_future();
    if (rte_eal_alarm_set(1, run, task) != 0) {
        run(task);
    }
    done.wait();
}

}  // namespace

// Each endpoint on a ConnectX gets an ethdev port of its own. One that the program has probed is
// only borrowed.
class Port::Probe {
public:
    explicit Probe(const Device& device)
        : name_(device.is_connectx ? unused_mlxq_name() : device.name) {
        if (ports_in_use.contains(name_)) {
            throw Error(FI_EBUSY, name_ + " carries one endpoint at a time; close the other");
        }
        is_ours_ = !find();
        const std::string devargs =
            name_ + (device.is_connectx ? ",iface=" + device.name : "") + device.devargs;
        if (is_ours_ && (rte_dev_probe(devargs.c_str()) != 0 || !find())) {
            throw Error(FI_ENODEV, fmt::format("cannot open {}{}; DPDK's messages above say why",
                                               device.name, device.devargs));
        }
        ports_in_use.insert(name_);
    }
    Probe(const Probe&) = delete;

    ~Probe() {
        rte_eth_dev_info info{};
        if (is_ours_ && rte_eth_dev_info_get(id_, &info) == 0) {
            rte_dev_remove(info.device);
        }
        ports_in_use.erase(name_);
    }

    uint16_t id() const { return id_; }

private:
    bool find() { return rte_eth_dev_get_port_by_name(name_.c_str(), &id_) == 0; }

    std::string name_;
    uint16_t id_ = 0;
    bool is_ours_ = false;
};

void Port::open(const Device& device, const Settings& settings) {
    const std::lock_guard lock(control_path);
    if (device.is_connectx || device.name.starts_with("net_mlxq")) {
        load_driver();
    }
    start_eal(settings);
    try {
        probe_ = std::make_unique<Probe>(device);
        endpoint_ = std::make_unique<msg::Endpoint>(probe_->id(), settings.protocol, settings.port);
        if (is_memif_client(device) && !gets_link(probe_->id())) {
            throw msg::Error(device.name + " has no link; start its other end, with role=server");
        }
    } catch (const std::exception& error) {
        const bool is_one_too_many = ports_in_use.size() > device.endpoints && device.is_connectx;
        close();
        if (is_one_too_many) {
            throw Error(FI_ENOMEM, fmt::format("{}: FI_MLXQ_MEMORY_MB={} has room for {} endpoints",
                                               error.what(), settings.megabytes, device.endpoints));
        }
        throw;
    }
}

// When its other end goes, net_memif frees its state on EAL's interrupt thread and takes no lock.
// Stopping or removing it on any other thread at that moment would crash. A poll at that
// moment still may; nothing outside the driver can prevent it.
void Port::close() {
    const auto release = [this] {
        endpoint_.reset();
        probe_.reset();
    };
    is_memif_ ? run_on_interrupt_thread(release) : release();
}

// A memif client tries to connect only once. Its server is another rank, which may start later, so
// this retries.
Port::Port(const Device& device, const Settings& settings) : is_memif_(is_memif(device)) {
    const auto deadline = Clock::now() + settings.protocol.peer_timeout;
    for (;;) {
        try {
            open(device, settings);
            return;
        } catch (const msg::Error&) {
            if (!is_memif_client(device) || Clock::now() > deadline) {
                throw;
            }
            std::this_thread::sleep_for(100ms);
        }
    }
}

Port::~Port() {
    const std::lock_guard lock(control_path);
    close();
}

}  // namespace mlxq::fabric
