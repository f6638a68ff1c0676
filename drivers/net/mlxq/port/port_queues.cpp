// A port's queues, one at a time.
#include <mutex>

#include "port.h"

namespace mlxq {

RxQueue& Port::rx_queue(uint16_t index) {
    if (index >= max_queues || !rx_queues_[index]) {
        throw Error(EINVAL, "Rx queue %u is not set up", index);
    }
    return *rx_queues_[index];
}

Ring& Port::ring(Direction direction, uint16_t index) {
    return *static_cast<Ring*>(queues_of(dev_, direction)[index]);
}

uint8_t& Port::queue_state(Direction direction, uint16_t index) {
    return (direction == Direction::rx ? dev_.data->rx_queue_state
                                       : dev_.data->tx_queue_state)[index];
}

// Each queue is opened once on trial, so that what the card refuses is refused now.
void Port::set_up_rx(uint16_t index, unsigned descriptors, int socket,
                     const rte_eth_rxconf& options, rte_mempool& pool) {
    require_present();
    auto queue = std::make_unique<RxQueue>(device_, memory_, dev_, index, descriptors, socket,
                                           options, pool);
    device_.expect_receive_queues(1);
    queue->open();
    queue->close();
    dev_.data->rx_queues[index] = &queue->ring();
    rx_queues_[index] = std::move(queue);
}

void Port::set_up_tx(uint16_t index, unsigned descriptors, int socket,
                     const rte_eth_txconf& options) {
    require_present();
    auto queue = std::make_unique<TxQueue>(device_, dev_, index, descriptors, socket, options);
    queue->open();
    queue->close();
    dev_.data->tx_queues[index] = &queue->ring();
    tx_queues_[index] = std::move(queue);
}

void Port::release(Direction direction, uint16_t index) {
    const auto release_from = [&](auto& queues, void** rings) {
        const auto queue = std::move(queues[index]);
        if (queue) {
            const std::scoped_lock lock(shared_.mutex);
            queue->ring().add_counts(shared_.of_released_queues[static_cast<size_t>(direction)]);
            if (rings != nullptr) {
                rings[index] = nullptr;
            }
        }
    };
    if (direction == Direction::rx) {
        release_from(rx_queues_, dev_.data->rx_queues);
    } else {
        release_from(tx_queues_, dev_.data->tx_queues);
    }
}

void Port::start_queue(Direction direction, uint16_t index) {
    if (direction == Direction::rx) {
        rx_queues_[index]->run(bursts_, true);
    } else {
        tx_queues_[index]->run(bursts_);
    }
    queue_state(direction, index) = RTE_ETH_QUEUE_STATE_STARTED;
}

void Port::stop_queue(Direction direction, uint16_t index) {
    if (direction == Direction::rx) {
        rx_queues_[index]->halt(bursts_);
    } else {
        tx_queues_[index]->halt(bursts_);
    }
    ring(direction, index).state = State::stopped;
    queue_state(direction, index) = RTE_ETH_QUEUE_STATE_STOPPED;
}

void Port::reset_queue(Direction direction, uint16_t index) {
    if (!shared_.running || shared_.removed || index >= queues_of(dev_, direction).size() ||
        ring(direction, index).state != State::failed) {
        return;
    }
    const auto reset = [&] {
        if (direction == Direction::rx) {
            rx_queues_[index]->run(bursts_, false);
        } else {
            tx_queues_[index]->run(bursts_);
        }
    };
    if (ring(direction, index).retry_at == 0) {
        guarded(dev_.data->name, reset);
        return;
    }
    try {
        reset();
    } catch (const std::exception&) {
        return;  // The first try has said why.
    }
}

MrRange Port::register_buffer(uintptr_t address, uint32_t length) {
    try {
        return memory_.add_buffer({address, address + length});
    } catch (const std::exception& error) {
        log(warned_of_memory_.exchange(true) ? RTE_LOG_DEBUG : RTE_LOG_ERR, "%s: %s",
            dev_.data->name, error.what());
        return {};
    }
}

void Port::update_extras(bool expects_marks) {
    const Filters& filters = steering_.filters();
    const bool filter_vlan =
        (dev_.data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0 &&
        !filters.promiscuous && !filters.isolated;
    for (uint16_t index = 0; index < dev_.data->nb_rx_queues; ++index) {
        if (RxQueue* queue = rx_queues_[index].get()) {
            RxRing& ring = queue->ring();
            ring.extras.set(extra::filter_vlan, filter_vlan);
            if (expects_marks || steering_.marks_packets()) {
                ring.extras.set(extra::mark, true);
            } else {
                ring.extras.end_after(extra::mark, ring.size());
            }
        }
    }
}

}  // namespace mlxq
