#pragma once

#include <pthread.h>

#include <span>

#include "base/error.h"
#include "burst/bursts.h"
#include "burst/rx/striding_ring.h"
#include "burst/tx/direct_ring.h"
#include "card_counters.h"
#include "device/capabilities.h"

namespace mlxq {

// A mutex for several processes, which survives the death of its holder.
class ProcessMutex {
public:
    ProcessMutex() {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&mutex_, &attributes);
        pthread_mutexattr_destroy(&attributes);
    }

    void lock() {
        if (pthread_mutex_lock(&mutex_) == EOWNERDEAD) {
            pthread_mutex_consistent(&mutex_);
        }
    }

    void unlock() { pthread_mutex_unlock(&mutex_); }

private:
    pthread_mutex_t mutex_;
};

// What every process knows of a port: ethdev's dev_private. Plain data.
struct SharedPort {
    // Tells a secondary process that the port is mlxq's, with the layout that it knows.
    static constexpr uint64_t expected_signature() {
        return 0x7178'6c6d'0000'0000 + (sizeof(SharedPort) << 16) + sizeof(StridingRxRing) +
               sizeof(Mlx5TxRing);
    }
    uint64_t signature = expected_signature();

    Capabilities capabilities{};
    Netdev netdev;
    uint32_t supported_speeds = 0;
    bool has_stock_name = false;
    RxChoice rx_choice;
    TxChoice tx_choice;
    std::atomic<bool> running = false;  // It is set last, when all else is complete.
    std::atomic<bool> removed = false;
    std::atomic<bool> has_secondaries = false;

    // Guards the statistics, and ethdev's lists of queues against those who read them.
    ProcessMutex mutex;
    SysfsCounters sysfs_counters;
    std::array<Totals, 2> of_released_queues{};  // By Direction.

    // These have a lock of their own, so that a slow reading never holds the basic statistics up.
    ProcessMutex ethtool_mutex;
    EthtoolCounters ethtool_counters;

    alignas(RTE_CACHE_LINE_SIZE) MrTable mr_table;
};

inline SharedPort& shared_of(const rte_eth_dev& dev) {
    return *static_cast<SharedPort*>(dev.data->dev_private);
}

// One entry for each configured queue: its ring, or null until it is set up.
inline std::span<void*> queues_of(const rte_eth_dev& dev, Direction direction) {
    const rte_eth_dev_data& data = *dev.data;
    void** queues = direction == Direction::rx ? data.rx_queues : data.tx_queues;
    const size_t count = direction == Direction::rx ? data.nb_rx_queues : data.nb_tx_queues;
    return {queues, queues != nullptr ? count : 0};
}

}  // namespace mlxq
