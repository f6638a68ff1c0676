#include "port.h"

#include <fmt/core.h>
#include <net/if.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/business_card.h"
#include "protocol/frame.h"

namespace mlxq::msg {
namespace {

constexpr uint16_t usual_tx_ring_size = 256;
constexpr unsigned pool_cache_size = 128;
static_assert(min_mtu == ip_and_udp_size + frame_overhead + min_fragment_size);

unsigned pool_size(unsigned queues, unsigned descriptors) {
    return queues * descriptors + 8 * pool_cache_size;
}

// Drivers want buffers for the whole MTU, with its VLAN tags, even if our frames are shorter.
size_t data_room(size_t mtu) {
    const size_t frame_size = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN + mtu;
    return RTE_PKTMBUF_HEADROOM + RTE_ALIGN_CEIL(frame_size, 1024);
}

// A stopped port may still refer to its pool, so the pool is never freed. The next endpoint on the
// port reuses it.
rte_mempool* find_or_make_pool(uint16_t port, unsigned count, size_t room) {
    const std::string name = fmt::format("mlxq_msg_{}_{}", port, room);
    rte_mempool* pool = rte_mempool_lookup(name.c_str());
    if (pool == nullptr) {
        pool = rte_pktmbuf_pool_create(name.c_str(), count, pool_cache_size, 0, room,
                                       rte_eth_dev_socket_id(port));
    }
    if (pool == nullptr) {
        throw Error(fmt::format("cannot make {} MB of packet buffers: {}; give EAL more memory",
                                count * room >> 20, rte_strerror(rte_errno)));
    }
    return pool;
}

}  // namespace

Port::Port(uint16_t id, const Address& address, const PortSettings& settings) : id_(id) {
    rte_eth_dev_owner owner{.id = 0, .name = "mlxq-msg"};
    if (rte_eth_dev_owner_new(&owner.id) != 0 || rte_eth_dev_owner_set(id, &owner) != 0) {
        throw Error(fmt::format("port {} has an owner; probe the device again as a vdev", id));
    }
    owner_ = owner.id;
    try {
        start(address, settings);
    } catch (...) {
        give_up();
        throw;
    }
}

// A mempool keeps an object within one page if it fits, and otherwise sets whole pages aside for
// it.
size_t Port::memory_for(uint16_t mtu) {
    constexpr size_t driver_state = 512 << 10;
    constexpr size_t caches = RTE_MAX_LCORE * sizeof(rte_mempool_cache);
    const size_t page = getpagesize();
    const size_t object = rte_mempool_calc_obj_size(sizeof(rte_mbuf) + data_room(mtu), 0, nullptr);
    const size_t count = pool_size(lanes.size(), usual_rx_ring_size + usual_tx_ring_size);
    return driver_state + caches +
           count * (object <= page ? page / (page / object) : RTE_ALIGN_CEIL(object, page));
}

std::string Port::interface_without_link() const {
    rte_eth_dev_info info{};
    rte_eth_link link{};
    char name[IF_NAMESIZE];
    const bool is_down = rte_eth_dev_info_get(id_, &info) == 0 && info.if_index != 0 &&
                         rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status == 0 &&
                         if_indextoname(info.if_index, name) != nullptr;
    return is_down ? name : "";
}

void Port::check(int result, const char* action) const {
    if (result < 0) {
        throw Error(fmt::format("cannot {} port {}: {}; the driver's log says why", action, id_,
                                rte_strerror(-result)));
    }
}

void Port::start(const Address& address, const PortSettings& settings) {
    uint16_t port_mtu = 0;
    check(rte_eth_dev_get_mtu(id_, &port_mtu), "read the MTU of");
    const uint16_t mtu = settings.mtu != 0 ? settings.mtu : port_mtu;
    if (mtu < min_mtu) {
        throw Error(fmt::format("the MTU is {}; messages need at least {}", mtu, min_mtu));
    }
    fragment_size_ = std::min(max_fragment_size, mtu - ip_and_udp_size - frame_overhead);

    // Isolation comes first, or starting the port would take the host's traffic. A port that has no
    // isolated mode has no kernel interface to share with.
    rte_flow_error error{};
    const int isolation = rte_flow_isolate(id_, 1, &error);
    is_isolated_ = isolation == 0;
    check(isolation == -ENOSYS || isolation == -ENOTSUP ? 0 : isolation, "isolate");
    if (is_isolated_ && mtu > port_mtu) {
        throw Error(
            fmt::format("port {} has an MTU of {}, not {}; raise its interface's with 'ip "
                        "link set', or leave the endpoint's MTU setting at 0",
                        id_, port_mtu, mtu));
    }

    configure(port_mtu);
    check(rte_eth_dev_start(id_), "start");
    is_started_ = true;
    if (is_isolated_) {
        steer(address, control_lane);
        steer(address, bulk_lane);
        if (settings.is_findable) {
            steer({broadcast_mac, address.ip, address.ports}, control_lane);
        }
    }
}

void Port::configure(uint16_t port_mtu) {
    rte_eth_dev_info info{};
    check(rte_eth_dev_info_get(id_, &info), "describe");
    queues_ = std::min<uint16_t>({lanes.size(), info.max_rx_queues, info.max_tx_queues});

    rte_eth_conf configuration{};
    configuration.rxmode.mtu = port_mtu;  // Zero would set 1500.
    check(rte_eth_dev_configure(id_, queues_, queues_, &configuration), "configure");
    uint16_t tx_ring_size = usual_tx_ring_size;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_ring_size_, &tx_ring_size),
          "size the rings of");

    const size_t longest =
        std::max<size_t>(port_mtu, ip_and_udp_size + frame_overhead + fragment_size_);
    pool_ = find_or_make_pool(id_, pool_size(queues_, rx_ring_size_ + tx_ring_size),
                              data_room(longest));
    const int socket = rte_eth_dev_socket_id(id_);
    for (uint16_t queue = 0; queue < queues_; ++queue) {
        check(rte_eth_rx_queue_setup(id_, queue, rx_ring_size_, socket, nullptr, pool_),
              "make a receive queue on");
        check(rte_eth_tx_queue_setup(id_, queue, tx_ring_size, socket, nullptr),
              "make a send queue on");
    }
}

void Port::steer(const Address& address, Lane lane) {
    rte_flow_item_eth eth{}, eth_mask{};
    std::ranges::copy(address.mac, eth.hdr.dst_addr.addr_bytes);
    std::ranges::fill(eth_mask.hdr.dst_addr.addr_bytes, 0xff);
    rte_flow_item_ipv4 ip{}, ip_mask{};
    ip.hdr.dst_addr = address.ip;
    ip_mask.hdr.dst_addr = UINT32_MAX;
    rte_flow_item_udp udp{}, udp_mask{};
    udp.hdr.dst_port = rte_cpu_to_be_16(address.ports[lane]);
    udp_mask.hdr.dst_port = UINT16_MAX;
    const rte_flow_item pattern[]{{RTE_FLOW_ITEM_TYPE_ETH, &eth, nullptr, &eth_mask},
                                  {RTE_FLOW_ITEM_TYPE_IPV4, &ip, nullptr, &ip_mask},
                                  {RTE_FLOW_ITEM_TYPE_UDP, &udp, nullptr, &udp_mask},
                                  {}};
    const rte_flow_action_queue queue{queue_of(lane)};
    const rte_flow_action actions[]{{RTE_FLOW_ACTION_TYPE_QUEUE, &queue}, {}};
    rte_flow_attr attributes{};
    attributes.ingress = 1;

    rte_flow_error error{};
    if (rte_flow_create(id_, &attributes, pattern, actions, &error) == nullptr) {
        throw Error(
            fmt::format("port {} refuses the endpoint's flow rule: {}", id_,
                        error.message != nullptr ? error.message : rte_strerror(rte_errno)));
    }
}

// Nothing can be done about a failure here, and the drivers log theirs.
void Port::give_up() {
    rte_flow_error error{};
    if (is_started_ && is_isolated_) {
        rte_flow_flush(id_, &error);
    }
    if (is_started_) {
        std::ignore = rte_eth_dev_stop(id_);
    }
    std::ignore = rte_eth_dev_owner_unset(id_, owner_);
}

}  // namespace mlxq::msg
