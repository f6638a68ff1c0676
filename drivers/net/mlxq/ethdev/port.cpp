// A port's life: probe, configure, start, stop and close.
#include "port.h"

#include <numeric>

#include "operations.h"
#include "processes.h"

namespace mlxq {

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

void Port::configure() {
    require_present();
    const rte_eth_conf& wanted = dev_.data->dev_conf;
    const rte_eth_rss_conf& rss = wanted.rx_adv_conf.rss_conf;
    if ((wanted.rxmode.mq_mode & ~RTE_ETH_MQ_RX_RSS_FLAG) != 0 ||
        wanted.txmode.mq_mode != RTE_ETH_MQ_TX_NONE || wanted.lpbk_mode != 0) {
        throw Error(ENOTSUP, "there is no DCB, VMDq or loopback mode; use RSS or none");
    }
    if (wanted.link_speeds != RTE_ETH_LINK_SPEED_AUTONEG) {
        log(RTE_LOG_NOTICE, "%s: link_speeds has no effect; set the speed with ethtool",
            dev_.data->name);
    }
    RssConfig config = steering_.filters().rss;
    const unsigned queues = std::max<unsigned>(dev_.data->nb_rx_queues, 1);
    if (queues != rss_queue_count_) {
        config.queues.resize(queues);
        std::iota(config.queues.begin(), config.queues.end(), 0);
    }
    config.types = (wanted.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG) != 0 ? rss.rss_hf : 0;
    if (rss.rss_key != nullptr) {
        config.key = rss_key_from(rss.rss_key, rss.rss_key_len);
    }
    backend_->check_rss(config);
    shared_.netdev.set_mtu(dev_.data->mtu);
    change_filters([&](Filters& filters) { filters.rss = config; });
    rss_queue_count_ = queues;
    choose_bursts();
}

// A stopped port's queues may yet be replaced, so the start checks those.
void Port::set_mtu(unsigned mtu) {
    require_present();
    for (uint16_t index = 0; shared_.running && index < dev_.data->nb_rx_queues; ++index) {
        rx_queue(index).check_mtu(mtu);
    }
    shared_.netdev.set_mtu(mtu);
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

void Port::require_queues() const {
    for (const Direction direction : {Direction::rx, Direction::tx}) {
        const std::span<void*> queues = queues_of(dev_, direction);
        if (const auto missing = std::ranges::find(queues, nullptr); missing != queues.end()) {
            throw Error(EINVAL, "%s queue %zu of %zu is not set up",
                        direction == Direction::rx ? "Rx" : "Tx", missing - queues.begin(),
                        queues.size());
        }
    }
}

void Port::open_queues() {
    const unsigned rx_count = dev_.data->nb_rx_queues;
    const unsigned tx_count = dev_.data->nb_tx_queues;
    const std::unique_ptr<QueueBatch> batch = backend_->begin_queues(rx_count);
    std::vector<ibv_wq*> rqs;
    uint64_t rx_offloads = 0;
    for (unsigned index = 0; index < rx_count; ++index) {
        if (batch && index != 0) {
            batch->between_queues(/*both_are_rx=*/true);
        }
        RxQueue& queue = rx_queue(index);
        queue.open();
        rqs.push_back(queue.wq());
        rx_offloads |= queue.ring().offloads;
    }
    for (unsigned index = 0; index < tx_count; ++index) {
        if (batch && rx_count + index != 0) {
            batch->between_queues(/*both_are_rx=*/false);
        }
        queue(Direction::tx, index)->open();
    }
    backend_->attach_rqs(rqs, (rx_offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0);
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
        rte_intr_efds_index_set(handle, index, rx_queue(index).interrupt_descriptor());
    }
    rte_intr_nb_efd_set(handle, count);
}

// The RQs get their buffers before any rule leads to them, so that no frame is missed.
void Port::start() {
    require_present();
    require_queues();
    try {
        open_queues();
        choose_bursts();
        update_slow_offloads();
        offer_interrupts();
        for (const Direction direction : {Direction::rx, Direction::tx}) {
            for (size_t index = 0; index < queues_of(dev_, direction).size(); ++index) {
                if (!queue(direction, index)->ring().deferred_start) {
                    start_queue(direction, index);
                }
            }
        }
        if (shared_.netdev.flags()) {
            shared_.netdev.set_flag(IFF_UP, true, "bring the interface up");
        }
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
    shared_.running = false;
    tell_secondaries(dev_, Message::Kind::port_stopping);
    set_bursts(dev_, false);
    for (uint16_t index = 0; index < dev_.data->nb_rx_queues; ++index) {
        RxRing& ring = rx_queue(index).ring();
        ring.counters(Count::lost).add(shared_.rx_choice.bursts().frames_waiting(ring));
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
}

}  // namespace mlxq
