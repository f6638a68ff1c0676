// Rings in plain memory, with no device behind them.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "burst/bursts.h"

namespace mlxq::test {

constexpr unsigned ring_size = 64;
constexpr uint32_t pool_lkey = 0x1234;

inline rte_mempool* pool = nullptr;
inline MrTable mr_table;
inline unsigned mrs_asked_for = 0;

inline Isa isa_of(bool vectors) {
    return vectors ? best_isa() : Isa::portable;
}

inline void set_up(Ring& ring, std::vector<rte_mbuf*>& mbufs, uint32_t first_index) {
    mbufs.resize(ring_size + 4);
    ring.mbufs = mbufs.data();
    ring.mask = ring_size - 1;
    ring.head = ring.tail = first_index;
    ring.lkeys.attach(0, &mr_table);
    ring.state = State::running;
}

inline void set_up_rx(RxRing& ring, std::vector<rte_mbuf*>& mbufs, uint32_t first_index) {
    set_up(ring, mbufs, first_index);
    ring.pool = pool;
    ring.buffer_size = rte_pktmbuf_data_room_size(pool);
    ring.refill_threshold = ring_size / 4;
    rte_mbuf* model = rte_pktmbuf_alloc(pool);
    ring.rearm.rearm_data = load<uint64_t>(&model->rearm_data);
    rte_pktmbuf_free(model);
}

inline void set_up_tx(TxRing& ring, std::vector<rte_mbuf*>& mbufs, uint32_t first_index) {
    set_up(ring, mbufs, first_index);
    ring.direction = Direction::tx;
    ring.completed = ring.signalled = first_index;
    ring.signal_interval = ring_size / 2;
}

// Lengths number the packets.
inline unsigned length_of(unsigned number) {
    return 60 + number % 1000;
}

inline std::vector<rte_mbuf*> make_packets(unsigned first_number, unsigned count) {
    std::vector<rte_mbuf*> packets(count);
    for (rte_mbuf*& packet : packets) {
        packet = rte_pktmbuf_alloc(pool);
        rte_pktmbuf_append(packet, length_of(first_number++));
    }
    return packets;
}

inline bool pool_is_full() {
    return rte_mempool_full(pool) != 0;
}

}  // namespace mlxq::test
