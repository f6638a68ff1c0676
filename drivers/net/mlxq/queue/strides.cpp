#include "strides.h"

#include <bitset>
#include <map>
#include <span>

#include "base/dpdk.h"

namespace mlxq {
namespace {

// These three are net/mlx5's. Without DevX, no call gives the firmware's least buffer.
constexpr unsigned usual_log_size = 11;
constexpr unsigned usual_log_count = 6;
constexpr unsigned least_log_buffer = 14;

// The card fills one buffer while the burst empties another.
constexpr unsigned least_wqes = 2;
// Beyond one spare for each WQE: frames that wait in a Tx ring of the same size touch one more
// buffer than they fill, and one spare must be free besides.
constexpr unsigned extra_spares = 2;

// What the ports of this process share.
struct Lending {
    std::mutex mutex;
    std::map<StridingRxRing*, bool> open_rings;  // Whether each began with spares.
    std::vector<rte_mempool*> pools_of_closed_rings;
    std::bitset<RTE_MAX_ETHPORTS> ports_with_fast_free;
    unsigned pools_made = 0;
} lending;

// Another driver's port shows it only in its configuration.
bool is_fast_free_in_use() {
    for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; ++port) {
        if (rte_eth_dev_is_valid_port(port) != 0 &&
            (rte_eth_devices[port].data->dev_conf.txmode.offloads &
             RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0) {
            return true;
        }
    }
    return lending.ports_with_fast_free.any();
}

//   | StrideBuffer | a shared-info record for each stride | headroom | strides |
size_t strides_offset(const StridingRxRing& ring) {
    return RTE_CACHE_LINE_ROUNDUP(sizeof(StrideBuffer) +
                                  ring.stride_count * sizeof(rte_mbuf_ext_shared_info) +
                                  RTE_PKTMBUF_HEADROOM);
}

void set_up_buffer(rte_mempool*, void* for_ring, void* object, unsigned index) {
    const auto& ring = *static_cast<StridingRxRing*>(for_ring);
    const size_t offset = strides_offset(ring);
    std::memset(object, 0, offset);
    auto* buffer = ring.buffers[index] = static_cast<StrideBuffer*>(object);
    buffer->strides = static_cast<uint8_t*>(object) + offset;
    buffer->iova = rte_mempool_virt2iova(object) + offset;
    buffer->shared_infos = reinterpret_cast<rte_mbuf_ext_shared_info*>(buffer + 1);
}

// The pool comes from another socket if this one has no room.
rte_mempool* make_pool(StridingRxRing& ring, unsigned count, int socket) {
    const std::string name = "mlxq_strides_" + std::to_string(lending.pools_made++);
    const size_t size = strides_offset(ring) + ring.buffer_bytes();
    for (const int place : {socket, SOCKET_ID_ANY}) {
        if (rte_mempool* pool = rte_mempool_create(name.c_str(), count, size, 0, 0, nullptr,
                                                   nullptr, set_up_buffer, &ring, place, 0)) {
            return pool;
        }
    }
    throw Error(ENOMEM,
                "Rx queue %u cannot have %u striding buffers of %zu bytes (%s); give EAL more "
                "memory, or use fewer descriptors",
                ring.queue, count, size, rte_strerror(rte_errno));
}

bool free_if_returned(rte_mempool* pool) {
    bool is_free = true;
    const auto look_at = [](rte_mempool*, void* all_free, void* object, unsigned) {
        *static_cast<bool*>(all_free) &= static_cast<StrideBuffer*>(object)->is_free();
    };
    rte_mempool_obj_iter(pool, look_at, &is_free);
    if (is_free) {
        rte_mempool_free(pool);
    }
    return is_free;
}

}  // namespace

const char* obstacle_to_strides(const Device& device, const rte_eth_dev& dev) {
    const Capabilities& caps = device.capabilities();
    const std::span<void*> rings(dev.data->rx_queues, dev.data->nb_rx_queues);
    const auto has_pinned_pool = [](void* ring) {
        return ring != nullptr && has_pinned_buffers(*static_cast<RxRing*>(ring)->pool);
    };
    if (!caps.is_direct) {
        return "path=verbs has no striding queues";
    }
    if (caps.log_stride_count.most == 0) {
        return "the card has no striding queues";
    }
    if (rings.size() < device.devargs().rxqs_min_mprq) {
        return "the port has fewer Rx queues than rxqs_min_mprq";
    }
    // Such buffers may lie in a GPU, where the CPU cannot copy frames.
    return std::ranges::any_of(rings, has_pinned_pool) ? "an Rx pool has pinned buffers" : nullptr;
}

// As in net/mlx5, descriptors count strides, and by default a stride holds any frame with the next
// one's headroom.
bool shape_strides(const Device& device, unsigned frame, StridingRxRing& ring) {
    const auto [least_size, most_size] = device.capabilities().log_stride_size;
    const auto [least_count, most_count] = device.capabilities().log_stride_count;
    const unsigned wanted_size = device.devargs().mprq_log_stride_size;
    const unsigned wanted_count = device.devargs().mprq_log_stride_num;

    const unsigned fitting = rte_log2_u32(frame + RTE_PKTMBUF_HEADROOM);
    const unsigned own_size = fitting <= most_size ? fitting : usual_log_size;
    const unsigned size =
        std::clamp(wanted_size != 0 ? wanted_size : own_size, least_size, most_size);
    unsigned count = std::min(wanted_count != 0 ? wanted_count : usual_log_count,
                              rte_log2_u32(ring.descriptors / least_wqes));
    count = std::clamp(std::max(count + size, least_log_buffer) - size, least_count, most_count);

    ring.log_stride_size = size;
    ring.stride_count = 1U << count;
    ring.wqe_count = std::max(ring.descriptors >> count, least_wqes);
    ring.mask = ring.wqe_count * ring.stride_count - 1;
    return (wanted_size == 0 || wanted_size == size) &&
           (wanted_count == 0 || wanted_count == count);
}

StrideBuffers::StrideBuffers(StridingRxRing& ring, MrCache& mrs, int socket) : ring_(ring) {
    free_returned();
    const std::scoped_lock lock(lending.mutex);
    ring.spare_count.set(is_fast_free_in_use() ? 0 : ring.wqe_count + extra_spares);
    const unsigned count = ring.wqe_count + ring.spare_count.get();
    buffers_ = make_in_eal<StrideBuffer*>(socket, count);
    ring.buffers = buffers_.get();
    ring.spare = nullptr;
    pool_.reset(make_pool(ring, count, socket));

    const std::optional<uint32_t> lkey = mrs.add_pool(*pool_);
    for (StrideBuffer* buffer : std::span(ring.buffers, count)) {
        buffer->lkey =
            lkey ? *lkey : mrs.add_buffer(Extent::at(buffer->strides, ring.buffer_bytes())).lkey;
    }
    // The destructor must not fail for want of memory.
    lending.pools_of_closed_rings.reserve(lending.pools_of_closed_rings.size() +
                                          lending.open_rings.size() + 1);
    lending.open_rings[&ring] = count > ring.wqe_count;
}

StrideBuffers::~StrideBuffers() {
    const std::scoped_lock lock(lending.mutex);
    lending.open_rings.erase(&ring_);
    if (rte_mempool* pool = pool_.release(); !free_if_returned(pool)) {
        lending.pools_of_closed_rings.push_back(pool);
    }
}

void StrideBuffers::free_returned() {
    const std::scoped_lock lock(lending.mutex);
    std::erase_if(lending.pools_of_closed_rings, free_if_returned);
}

bool StrideBuffers::may_be_lent() {
    free_returned();
    const std::scoped_lock lock(lending.mutex);
    return !lending.pools_of_closed_rings.empty() ||
           std::ranges::any_of(lending.open_rings, [](const auto& each) { return each.second; });
}

void StrideBuffers::note_fast_free(uint16_t port, bool is_used) {
    const std::scoped_lock lock(lending.mutex);
    lending.ports_with_fast_free[port] = is_used;
    if (is_used) {
        for (const auto& [ring, has_spares] : lending.open_rings) {
            ring->spare_count.set(0);
        }
    }
}

}  // namespace mlxq
