// Ports in a secondary process: information, statistics and, on the direct paths, bursts.
#include <map>

#include "base/eal_memory.h"
#include "host/file_descriptor.h"
#include "link_watch.h"
#include "operations.h"
#include "processes.h"

namespace mlxq {
namespace {

// The doorbell pages that this process has mapped for a port. They stay until it closes, as a
// burst may still be under way when the primary stops the port.
using DoorbellPages = std::map<off_t, std::shared_ptr<uint8_t>>;

void map_doorbell(const DirectTxRing& ring, int device, DoorbellPages& pages) {
    const size_t size = sysconf(_SC_PAGESIZE);
    std::shared_ptr<uint8_t>& page = pages[ring.doorbell_page];
    if (!page) {
        page = own_pages(mmap(nullptr, size, PROT_WRITE, MAP_SHARED, device, ring.doorbell_page),
                         size, "a doorbell page");
    }
    send_doorbells[ring.port][ring.queue] = page.get() + ring.doorbell_offset;
}

// The primary's messages come on EAL's own thread.
std::recursive_mutex attached_mutex;
std::map<uint16_t, DoorbellPages> attached;

// ethdev does this for a secondary only at the probe. The queues go in before their bursts.
void publish_bursts(rte_eth_dev& dev, bool running) {
    set_bursts(dev, running);
    auto& fast = rte_eth_fp_ops[dev.data->port_id];
    if (running) {
        fast.rxq.data = dev.data->rx_queues;
        fast.txq.data = dev.data->tx_queues;
    }
    std::atomic_thread_fence(std::memory_order_release);
    fast.rx_pkt_burst = dev.rx_pkt_burst;
    fast.tx_pkt_burst = dev.tx_pkt_burst;
    fast.rx_queue_count = dev.rx_queue_count;
    fast.rx_descriptor_status = dev.rx_descriptor_status;
    fast.tx_descriptor_status = dev.tx_descriptor_status;
}

void begin_bursts(rte_eth_dev& dev, int device) {
    if (!shared_of(dev).capabilities.is_direct) {
        log(RTE_LOG_WARNING, "%s: a secondary process cannot send or receive with path=verbs",
            dev.data->name);
        return;
    }
    for (void* queue : queues_of(dev, Direction::tx)) {
        if (const auto* ring = static_cast<DirectTxRing*>(queue)) {
            map_doorbell(*ring, device, attached.at(dev.data->port_id));
        }
    }
    publish_bursts(dev, true);
}

int detach(rte_eth_dev* dev) {
    const std::scoped_lock lock(attached_mutex);
    publish_bursts(*dev, false);
    attached.erase(dev->data->port_id);
    return 0;
}

int descriptor_in(const rte_mp_msg& envelope) {
    return envelope.num_fds == 1 ? envelope.fds[0] : -1;
}

int hear(const rte_mp_msg* envelope, const void* peer) {
    const Message message = Message::in(*envelope);
    const FileDescriptor device(descriptor_in(*envelope));
    const std::scoped_lock lock(attached_mutex);
    if (attached.contains(message.port)) {
        rte_eth_dev& dev = rte_eth_devices[message.port];
        if (message.kind == Message::Kind::port_started) {
            guarded(dev.data->name, [&] { begin_bursts(dev, device.get()); });
        } else if (message.kind == Message::Kind::port_stopping) {
            constexpr unsigned microseconds_for_bursts_to_end = 10'000;
            publish_bursts(dev, false);
            usleep(microseconds_for_bursts_to_end);
        } else {
            rte_eth_dev_close(message.port);
        }
    }
    rte_mp_msg answer = message.wrap();
    return rte_mp_reply(&answer, static_cast<const char*>(peer));
}

// A mempool's events come only to the process that makes or frees it.
void tell_primary_of_pool(rte_mempool_event event, rte_mempool* pool, void*) {
    if (const std::scoped_lock lock(attached_mutex); attached.empty()) {
        return;
    }
    const bool is_made = event == RTE_MEMPOOL_EVENT_READY;
    const Message request{.kind = is_made ? Message::Kind::pool_made : Message::Kind::pool_freed,
                          .pool = pool};
    exchange(request.wrap());
}

void read_interface_link(rte_eth_dev& dev, int) {
    update_link(dev, nullptr);
}

// ethdev answers ENOTSUP for the rest.
const eth_dev_ops& secondary_operations() {
    static const eth_dev_ops operations = [] {
        eth_dev_ops all{.dev_close = detach, .link_update = entry<read_interface_link>};
        add_information(all);
        add_statistics(all);
        return all;
    }();
    return operations;
}

// If the port is not running, the primary will say when it starts.
void catch_up(rte_eth_dev& dev) {
    SharedPort& shared = shared_of(dev);
    const Message request{.kind = Message::Kind::get_command_file, .port = dev.data->port_id};
    const std::optional<rte_mp_msg> answer = exchange(request.wrap());
    const FileDescriptor device(answer ? descriptor_in(*answer) : -1);
    if (device.get() < 0) {
        throw Error(EIO, "the primary process does not answer");
    }
    const std::scoped_lock lock(attached_mutex);
    attached[dev.data->port_id];
    shared.has_secondaries = true;
    if (shared.running) {
        begin_bursts(dev, device.get());
    }
}

}  // namespace

bool attach_port(rte_device& device, const std::string& name) {
    if (rte_eth_dev_allocated(name.c_str()) != nullptr) {
        throw Error(EEXIST, "this process has the port already");
    }
    listen(hear);
    if (rte_mempool_event_callback_register(tell_primary_of_pool, nullptr) != 0 &&
        rte_errno != EEXIST) {
        throw Error(rte_errno, "cannot follow mempools: %s", rte_strerror(rte_errno));
    }
    rte_eth_dev* dev = rte_eth_dev_attach_secondary(name.c_str());
    if (dev == nullptr) {
        return false;
    }
    if (dev->data->dev_private == nullptr ||
        load<uint64_t>(dev->data->dev_private) != SharedPort::expected_signature()) {
        rte_eth_dev_release_port(dev);
        return false;
    }
    dev->device = &device;
    dev->dev_ops = &secondary_operations();
    set_bursts(*dev, false);
    try {
        catch_up(*dev);
    } catch (...) {
        detach(dev);
        rte_eth_dev_release_port(dev);
        throw;
    }
    const std::scoped_lock lock(attached_mutex);
    rte_eth_dev_probing_finish(dev);
    return true;
}

}  // namespace mlxq
