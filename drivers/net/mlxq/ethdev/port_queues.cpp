// A port's queues, one at a time.
#include <mutex>

#include "port.h"

namespace mlxq {

std::unique_ptr<Queue>& Port::queue(Direction direction, uint16_t index) {
    return queues_[static_cast<size_t>(direction)][index];
}

RxQueue& Port::rx_queue(uint16_t index) {
    if (index >= max_queues || !queue(Direction::rx, index)) {
        throw Error(EINVAL, "Rx queue %u is not set up", index);
    }
    return static_cast<RxQueue&>(*queue(Direction::rx, index));
}

std::vector<uint16_t> Port::queues_set_up(Direction direction) const {
    const std::span<void*> rings = queues_of(dev_, direction);
    std::vector<uint16_t> indices;
    for (size_t index = 0; index < rings.size(); ++index) {
        if (rings[index] != nullptr) {
            indices.push_back(index);
        }
    }
    return indices;
}

uint8_t& Port::queue_state(Direction direction, uint16_t index) {
    return (direction == Direction::rx ? dev_.data->rx_queue_state
                                       : dev_.data->tx_queue_state)[index];
}

// Each queue is opened once on trial, so that what the card refuses is refused at set-up.
void Port::add_queue(std::unique_ptr<Queue> added, Direction direction, uint16_t index,
                     unsigned descriptors, uint64_t offloads, bool deferred_start) {
    require_present();
    Ring& ring = added->ring();
    ring.direction = direction;
    ring.port = dev_.data->port_id;
    ring.queue = index;
    ring.descriptors = std::max(std::bit_ceil(descriptors), min_descriptors);
    ring.offloads = offloads;
    ring.deferred_start = deferred_start;
    ring.lkeys.attach(ring.port, &shared_.mr_table);
    if (direction == Direction::rx && !shared_.capabilities.is_lenient) {
        static_cast<RxQueue&>(*added).require_room(dev_.data->mtu);
    }
    added->open();
    added->close();
    queues_of(dev_, direction)[index] = &ring;
    queue(direction, index) = std::move(added);
}

void Port::set_up_rx(uint16_t index, unsigned descriptors, int socket,
                     const rte_eth_rxconf* options, rte_mempool* pool) {
    if (pool == nullptr) {
        throw Error(ENOTSUP, "an Rx queue takes one mempool, with no buffer split");
    }
    backend_->begin_queues(1);
    add_queue(std::make_unique<RxQueue>(*backend_, dev_, socket, shared_.rx_choice, mrs_, *pool),
              Direction::rx, index, descriptors,
              options->offloads | dev_.data->dev_conf.rxmode.offloads,
              options->rx_deferred_start != 0);
}

void Port::set_up_tx(uint16_t index, unsigned descriptors, int socket,
                     const rte_eth_txconf* options) {
    add_queue(std::make_unique<TxQueue>(*backend_, dev_, socket, shared_.tx_choice), Direction::tx,
              index, descriptors, options->offloads | dev_.data->dev_conf.txmode.offloads,
              options->tx_deferred_start != 0);
}

void Port::release(Direction direction, uint16_t index) {
    if (const std::unique_ptr<Queue> released = std::move(queue(direction, index))) {
        const std::scoped_lock lock(shared_.mutex);
        released->ring().add_counts(shared_.of_released_queues[static_cast<size_t>(direction)]);
        if (void** rings = queues_of(dev_, direction).data()) {
            rings[index] = nullptr;
        }
    }
}

void Port::start_queue(Direction direction, uint16_t index) {
    queue(direction, index)->start(false);
    queue_state(direction, index) = RTE_ETH_QUEUE_STATE_STARTED;
}

void Port::stop_queue(Direction direction, uint16_t index) {
    queue(direction, index)->stop();
    queue(direction, index)->ring().state = State::stopped;
    queue_state(direction, index) = RTE_ETH_QUEUE_STATE_STOPPED;
}

void Port::reset_queue(Direction direction, uint16_t index) {
    if (!shared_.running || shared_.removed || index >= queues_of(dev_, direction).size() ||
        !queue(direction, index) || queue(direction, index)->ring().state != State::failed) {
        return;
    }
    Queue& failed = *queue(direction, index);
    const bool is_first_try = failed.ring().retry_at == 0;
    try {
        failed.start(true);
    } catch (const std::exception& error) {
        log(is_first_try ? RTE_LOG_ERR : RTE_LOG_DEBUG, "%s: %s", dev_.data->name, error.what());
    }
}

MrRange Port::register_buffer(uintptr_t address, uint32_t length) {
    try {
        return mrs_.add_buffer({address, address + length});
    } catch (const std::exception& error) {
        log(warned_of_memory_.exchange(true) ? RTE_LOG_DEBUG : RTE_LOG_ERR, "%s: %s",
            dev_.data->name, error.what());
        return {};
    }
}

void Port::update_slow_offloads(bool expects_marks) {
    const Filters& filters = steering_.filters();
    const bool filter_vlan =
        (dev_.data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0 &&
        !filters.promiscuous && !filters.isolated;
    for (uint16_t index = 0; index < dev_.data->nb_rx_queues; ++index) {
        if (queue(Direction::rx, index)) {
            RxRing& ring = rx_queue(index).ring();
            ring.slow_offloads.set(SlowOffloads::filter_vlan, filter_vlan);
            if (expects_marks || steering_.marks_packets()) {
                ring.slow_offloads.set(SlowOffloads::mark, true);
            } else {
                ring.slow_offloads.end_after(SlowOffloads::mark, ring.size());
            }
        }
    }
}

}  // namespace mlxq
