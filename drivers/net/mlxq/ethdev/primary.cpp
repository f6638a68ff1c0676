// Ports in the primary process, which also serves its secondaries' bursts.
#include <rte_alarm.h>

#include <climits>
#include <utility>

#include "operations.h"
#include "port.h"
#include "processes.h"

namespace mlxq {
namespace {

const eth_dev_ops& primary_operations() {
    static const eth_dev_ops operations = [] {
        eth_dev_ops all{};
        for (const auto add :
             {add_information, add_statistics, add_control, add_filters, add_flows}) {
            add(all);
        }
        return all;
    }();
    return operations;
}

// The ports that secondaries may ask about. The lock keeps one from closing meanwhile.
std::mutex ports_mutex;
std::array<Port*, RTE_MAX_ETHPORTS> ports;

struct Request {
    Message message;
    char peer[PATH_MAX];
};

void serve(void* argument) {
    const std::unique_ptr<Request> request(static_cast<Request*>(argument));
    Message& message = request->message;
    const MrRange buffer = std::exchange(message.range, {});
    const std::scoped_lock lock(ports_mutex);
    int descriptor = -1;
    if (Port* port = message.port < ports.size() ? ports[message.port] : nullptr) {
        if (message.kind == Message::Kind::get_command_file) {
            descriptor = port->backend().context()->cmd_fd;
        } else if (message.kind == Message::Kind::register_buffer) {
            message.range = port->register_buffer(buffer.start, buffer.end - buffer.start);
        } else if (message.kind == Message::Kind::reset_queue) {
            port->reset_queue(message.direction, message.queue);
        }
    }
    for (Port* port : ports) {
        if (port != nullptr && message.kind == Message::Kind::pool_freed) {
            port->mrs().remove_pool(message.pool);
        } else if (port != nullptr && message.kind == Message::Kind::pool_made) {
            port->mrs().add_new_pools();
        }
    }
    rte_mp_msg answer = message.wrap(descriptor);
    rte_mp_reply(&answer, request->peer);
}

// Serving takes EAL's locks, whose holders may be waiting for the thread that receives.
int serve_later(const rte_mp_msg* envelope, const void* peer) {
    std::unique_ptr<Request> request(new (std::nothrow) Request{Message::in(*envelope)});
    if (!request) {
        return -ENOMEM;
    }
    snprintf(request->peer, sizeof request->peer, "%s", static_cast<const char*>(peer));
    Request* passed = request.release();
    const int result = rte_eal_alarm_set(1, serve, passed);
    request.reset(result != 0 ? passed : nullptr);
    return result;
}

}  // namespace

MrRange slow_path::register_buffer(uint16_t port, uintptr_t address, uint32_t length) {
    if (rte_eal_process_type() == RTE_PROC_PRIMARY) {
        return ports[port]->register_buffer(address, length);
    }
    const Message request{
        .kind = Message::Kind::register_buffer, .port = port, .range = {address, address + length}};
    const std::optional<rte_mp_msg> answer = exchange(request.wrap());
    // After a time-out, the answer may be that to an earlier request.
    return answer && Message::in(*answer).port == port ? Message::in(*answer).range : MrRange();
}

void slow_path::reset_queue(uint16_t port, Direction direction, uint16_t queue) {
    if (rte_eal_process_type() == RTE_PROC_PRIMARY) {
        ports[port]->reset_queue(direction, queue);
        return;
    }
    const Message request{
        .kind = Message::Kind::reset_queue, .port = port, .direction = direction, .queue = queue};
    exchange(request.wrap());
}

// Only secondaries that have attached listen, and EAL would wait for the others.
void tell_secondaries(const rte_eth_dev& dev, Message::Kind kind) {
    if (shared_of(dev).has_secondaries) {
        const Message message{.kind = kind, .port = dev.data->port_id};
        exchange(message.wrap(
            kind == Message::Kind::port_started ? Port::of(dev).backend().context()->cmd_fd : -1));
    }
}

rte_eth_dev& create_port(rte_device& device, const std::string& name, const Location& location,
                         const Devargs& devargs) {
    listen(serve_later);
    rte_eth_dev* dev = rte_eth_dev_allocate(name.c_str());
    if (dev == nullptr) {
        throw Error(ENOSPC, "ethdev has no room for a port named %s, or has one", name.c_str());
    }
    try {
        dev->device = &device;
        dev->dev_ops = &primary_operations();
        const int socket = dev->data->numa_node = location.function.numa_node();
        dev->data->dev_flags =
            RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV | RTE_ETH_DEV_AUTOFILL_QUEUE_XSTATS;
        dev->data->dev_private = make_in_eal<SharedPort>(socket).release();
        shared_of(*dev).netdev = Netdev(location.interface);
        dev->data->mac_addrs = make_in_eal<rte_ether_addr>(socket, max_addresses).release();
        set_bursts(*dev, false);
        auto* port = new Port(*dev, location, devargs);
        dev->process_private = port;
        const std::scoped_lock lock(ports_mutex);
        ports[dev->data->port_id] = port;
    } catch (...) {
        rte_eth_dev_release_port(dev);
        throw;
    }
    return *dev;
}

void close_port(rte_eth_dev& dev) {
    tell_secondaries(dev, Message::Kind::port_closing);
    std::unique_ptr<Port> port;
    const std::scoped_lock lock(ports_mutex);
    port.reset(std::exchange(ports[dev.data->port_id], nullptr));
}

}  // namespace mlxq
