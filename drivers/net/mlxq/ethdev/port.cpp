// A port's life: probe, configure, start, stop and close.
#include "port.h"

#include "operations.h"
#include "processes.h"

namespace mlxq {
namespace {

// A program that asks for one of these ends tunnels, and so wants their inner packets checked.
constexpr uint64_t tunnel_offloads = RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | tunnel_tso_offloads;

}  // namespace

Port::Port(rte_eth_dev& dev, const Location& location, const Devargs& devargs)
    : dev_(dev),
      shared_(shared_of(dev)),
      backend_(make_backend(location, devargs, shared_.capabilities)),
      mrs_(*backend_, shared_.mr_table),
      steering_(*backend_, shared_.netdev, own_address()) {
    const sysfs::Path missed = location.function.missed_counter(location.port);
    const auto warn = [&](const Problem& found) {
        log(RTE_LOG_WARNING, "%s: %s", dev.data->name, found.line().c_str());
    };
    if (!shared_.netdev.flags()) {
        warn(problem::no_interface(location.function));
    }
    if (shared_.capabilities.counts_missed && !sysfs::has(missed)) {
        warn(problem::no_counters(location.function, location.port));
    }
    if (!shared_.capabilities.steers) {
        warn(problem::no_steering());
    }
    shared_.has_stock_name = devargs.has_stock_name;
    shared_.capabilities.max_mtu = shared_.netdev.max_mtu().value_or(shared_.capabilities.max_mtu);
    shared_.supported_speeds = shared_.netdev.link_settings().supported_speeds;
    shared_.ethtool_counters.open(shared_.netdev);
    shared_.sysfs_counters.open(location.function, location.port);
    choose_bursts();

    dev.data->mtu = shared_.netdev.mtu().value_or(RTE_ETHER_MTU);
    store(dev.data->mac_addrs, steering_.filters().addresses.at(0));
    link_watch_.emplace(dev, *backend_);
}

Port::~Port() {
    link_watch_.reset();
    close_queues();
    for (uint16_t index = 0; index < max_queues; ++index) {
        release(Direction::rx, index);
        release(Direction::tx, index);
    }
}

Mac Port::own_address() const {
    std::optional<rte_ether_addr> address = shared_.netdev.mac();
    if (!address && !(address = backend_->mac())) {
        throw Error(ENODEV,
                    "cannot learn the MAC address; move the interface in %s/device/net into this "
                    "network namespace",
                    backend_->context()->device->ibdev_path);
    }
    return load<Mac>(&*address);
}

void Port::require_present() const {
    if (shared_.removed) {
        throw Error(EIO, "the device has failed or was removed; close the port and probe it again");
    }
}

// The program may change EAL's limit on SIMD until the start. Each queue completes its direction's
// choice when it is opened.
void Port::choose_bursts() {
    for (BurstChoice* choice :
         std::array<BurstChoice*, 2>{&shared_.rx_choice, &shared_.tx_choice}) {
        choice->format =
            shared_.capabilities.is_direct ? backend_->ring_format() : RingFormat::verbs;
        choice->isa = backend_->devargs().rx_vec_en != 0 ? best_isa() : Isa::portable;
    }
}

// As with the stock drivers, a port starts without the queues that were never set up.
void Port::open_queues() {
    const std::vector<uint16_t> rx = queues_set_up(Direction::rx);
    const std::vector<uint16_t> tx = queues_set_up(Direction::tx);
    if (rx.size() != dev_.data->nb_rx_queues || tx.size() != dev_.data->nb_tx_queues) {
        log(RTE_LOG_WARNING,
            "%s: only %zu of %u Rx queues and %zu of %u Tx queues are set up; do not use the "
            "others",
            dev_.data->name, rx.size(), dev_.data->nb_rx_queues, tx.size(),
            dev_.data->nb_tx_queues);
    }
    if (const char* obstacle = obstacle_to_strides(*backend_, dev_);
        backend_->devargs().mprq_en != 0 && obstacle != nullptr && !rx.empty()) {
        log(RTE_LOG_WARNING, "%s: mprq_en has no effect, because %s", dev_.data->name, obstacle);
    }
    StrideBuffers::note_fast_free(dev_.data->port_id, std::ranges::any_of(tx, [&](uint16_t index) {
                                      return (queue(Direction::tx, index)->ring().offloads &
                                              RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0;
                                  }));
    const std::unique_ptr<QueueBatch> batch = backend_->begin_queues(rx.size());
    std::vector<ibv_wq*> rqs(rx.empty() ? 0 : rx.back() + 1);
    bool with_checksums = false;
    for (const uint16_t index : rx) {
        if (batch && index != rx.front()) {
            batch->between_queues(/*both_are_rx=*/true);
        }
        RxQueue& queue = rx_queue(index);
        queue.open();
        queue.check_room(dev_.data->mtu);
        rqs[index] = queue.wq();
        with_checksums |= (queue.ring().offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0;
    }
    bool with_tunnels = false;
    for (const uint16_t index : tx) {
        if (batch && (!rx.empty() || index != tx.front())) {
            batch->between_queues(/*both_are_rx=*/false);
        }
        queue(Direction::tx, index)->open();
        with_tunnels |= (queue(Direction::tx, index)->ring().offloads & tunnel_offloads) != 0;
    }
    backend_->attach_rqs(rqs, with_checksums && with_tunnels);
}

void Port::offer_interrupts() {
    const int count = dev_.data->nb_rx_queues;
    if (dev_.data->dev_conf.intr_conf.rxq == 0 || count == 0) {
        return;
    }
    if (count > RTE_MAX_RXTX_INTR_VEC_ID) {
        throw Error(EINVAL, "DPDK has interrupts for %d Rx queues, not %d",
                    RTE_MAX_RXTX_INTR_VEC_ID, count);
    }
    interrupts_ = make_interrupt_handle(-1);
    rte_intr_handle* handle = dev_.intr_handle = interrupts_.get();
    if (rte_intr_vec_list_alloc(handle, nullptr, count) != 0) {
        throw std::bad_alloc();
    }
    for (int index = 0; index < count; ++index) {
        rte_intr_vec_list_index_set(handle, index, RTE_INTR_VEC_RXTX_OFFSET + index);
        rte_intr_efds_index_set(
            handle, index,
            queue(Direction::rx, index) ? rx_queue(index).interrupt_descriptor() : -1);
    }
    rte_intr_nb_efd_set(handle, count);
}

// The stock drivers leave the interface as it is, so being denied this does not fail the start.
void Port::bring_interface_up() const {
    try {
        if (shared_.netdev.flags()) {
            shared_.netdev.set_flag(IFF_UP, true, "bring the interface up");
        }
    } catch (const Error& error) {
        log(RTE_LOG_WARNING, "%s: the link stays down: %s", dev_.data->name, error.what());
    }
}

// The RQs get their buffers before any rule leads to them, so that no frame is missed.
void Port::start() {
    require_present();
    spread_over_queues_set_up();
    try {
        open_queues();
        choose_bursts();
        update_slow_offloads();
        offer_interrupts();
        for (const Direction direction : {Direction::rx, Direction::tx}) {
            for (const uint16_t index : queues_set_up(direction)) {
                if (!queue(direction, index)->ring().deferred_start) {
                    start_queue(direction, index);
                }
            }
        }
        bring_interface_up();
        steering_.install();
        update_link(dev_, backend_.get());
    } catch (...) {
        close_queues();
        throw;
    }
    mrs_.follow_pools();
    set_bursts(dev_, true);
    shared_.running = true;
    tell_secondaries(dev_, Message::Kind::port_started);
}

void Port::stop() {
    {
        // Telemetry looks into the CQs of a running port under this lock.
        const std::scoped_lock lock(shared_.mutex);
        shared_.running = false;
    }
    tell_secondaries(dev_, Message::Kind::port_stopping);
    set_bursts(dev_, false);
    for (void* queue : queues_of(dev_, Direction::rx)) {
        if (auto* ring = static_cast<RxRing*>(queue)) {
            ring->counters(Count::lost).add(shared_.rx_choice.bursts().frames_waiting(*ring));
        }
    }
    close_queues();
}

// Undoes any part of a start. Destroying a queue stops it, even when the device is gone.
void Port::close_queues() {
    steering_.remove_rules();
    backend_->detach_rqs();
    if (interrupts_) {
        rte_intr_free_epoll_fd(interrupts_.get());
        rte_intr_vec_list_free(interrupts_.get());
        interrupts_.reset();
        dev_.intr_handle = nullptr;
    }
    for (uint16_t index = 0; index < max_queues; ++index) {
        for (const Direction direction : {Direction::rx, Direction::tx}) {
            if (queue(direction, index)) {
                queue(direction, index)->close();
            }
            queue_state(direction, index) = RTE_ETH_QUEUE_STATE_STOPPED;
        }
    }
    StrideBuffers::note_fast_free(dev_.data->port_id, false);
    StrideBuffers::free_returned();  // The Tx rings may have held the last frames.
}

}  // namespace mlxq
