#include "tx_memory.h"

#include <fmt/core.h>
#include <rte_mbuf_pool_ops.h>

#include <cstring>
#include <stdexcept>

namespace mlxq::bench {
namespace {

constexpr unsigned mbufs_per_pool = 8;

// Twice what a pool's mbufs need, so that no two pools lie side by side.
constexpr size_t pool_stride = 48 << 10;

// The stride is one buffer more than a hugepage, so that each lap of the block uses different
// buffers.
constexpr size_t heap_stride = (2 << 20) + RTE_MBUF_DEFAULT_DATAROOM;

template <typename Object>
Object* required(Object* object, const char* what) {
    if (object == nullptr) {
        throw std::runtime_error(fmt::format("EAL has no room for {}", what));
    }
    return object;
}

}  // namespace

std::shared_ptr<TxMemory> TxMemory::of(const Workload& workload) {
    static std::weak_ptr<TxMemory> last;
    std::shared_ptr<TxMemory> memory = last.lock();
    if (!memory && workload.tx_pools + workload.tx_heap_megabytes != 0) {
        last = memory = std::make_shared<TxMemory>(workload);
    }
    return memory;
}

TxMemory::TxMemory(const Workload& workload)
    : size_(workload.tx_pools * pool_stride + (size_t{workload.tx_heap_megabytes} << 20)),
      block_(required(rte_malloc(nullptr, size_, RTE_PGSIZE_4K), "the Tx buffers"), rte_free) {
    // This reference keeps the count from ever reaching zero.
    rte_mbuf_ext_refcnt_set(&attached_, 1);
    for (unsigned index = 0; index < workload.tx_pools; ++index) {
        pools_.push_back(make_pool(index));
    }
}

// The pool is built by hand, as rte_pktmbuf_pool_create takes three memzones and EAL has only
// 2,560.
harness::Pool TxMemory::make_pool(unsigned index) {
    rte_pktmbuf_pool_private layout{RTE_MBUF_DEFAULT_BUF_SIZE, 0, 0};
    harness::Pool pool(
        required(rte_mempool_create_empty(fmt::format("tx{}", index).c_str(), mbufs_per_pool,
                                          sizeof(rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, 0,
                                          sizeof layout, SOCKET_ID_ANY, 0),
                 "a pool"),
        rte_mempool_free);
    rte_mempool_set_ops_byname(pool.get(), rte_mbuf_best_mempool_ops(), nullptr);
    rte_pktmbuf_pool_init(pool.get(), &layout);
    char* chunk = static_cast<char*>(block_.get()) + index * pool_stride;
    rte_mempool_populate_iova(pool.get(), chunk, reinterpret_cast<uintptr_t>(chunk),
                              pool_stride / 2, nullptr, nullptr);
    rte_mempool_obj_iter(pool.get(), rte_pktmbuf_init, nullptr);
    return pool;
}

rte_mbuf* TxMemory::move(rte_mbuf* packet) {
    const size_t turn = moved_++;
    const uint16_t length = packet->data_len;
    if (!pools_.empty()) {
        rte_mbuf* copy = rte_pktmbuf_copy(packet, pools_[turn % pools_.size()].get(), 0, length);
        rte_pktmbuf_free(packet);
        return required(copy, "a copy");
    }
    char* buffer = static_cast<char*>(block_.get()) + turn * heap_stride % size_;
    std::memcpy(buffer, rte_pktmbuf_mtod(packet, void*), length);
    rte_mbuf_ext_refcnt_update(&attached_, 1);
    rte_pktmbuf_attach_extbuf(packet, buffer, reinterpret_cast<uintptr_t>(buffer), length,
                              &attached_);
    packet->data_len = length;
    return packet;
}

}  // namespace mlxq::bench
