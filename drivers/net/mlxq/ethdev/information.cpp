// What a port and its queues are and can do.
#include <rte_power_intrinsics.h>

#include "burst/common/mlx4_cqe.h"
#include "burst/common/mlx5_cqe.h"
#include "burst/rx/packet_type.h"
#include "burst/tx/frame.h"
#include "operations.h"
#include "port.h"

namespace mlxq {
namespace {

int get_info(rte_eth_dev* dev, rte_eth_dev_info* info) {
    const SharedPort& shared = shared_of(*dev);
    const Capabilities& caps = shared.capabilities;
    if (shared.has_stock_name) {
        take_stock_name(*dev);
    }
    info->if_index = shared.netdev.index();
    info->speed_capa = shared.supported_speeds;
    info->min_mtu = RTE_ETHER_MIN_MTU;
    info->max_mtu = caps.max_mtu;
    info->max_rx_pktlen = caps.max_mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN;
    info->min_rx_bufsize = RTE_ETHER_MIN_LEN;
    info->max_rx_queues = caps.max_rx_queues;
    info->max_tx_queues = max_queues;
    info->max_mac_addrs = max_addresses;
    info->dev_capa = RTE_ETH_DEV_CAPA_FLOW_RULE_KEEP;

    info->rx_offload_capa = caps.rx_offloads;
    info->rx_queue_offload_capa = caps.rx_offloads & ~RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
    info->tx_offload_capa = info->tx_queue_offload_capa = caps.tx_offloads;
    info->flow_type_rss_offloads = caps.rss_types;
    info->hash_key_size = sizeof(RssKey);
    info->reta_size = caps.reta_size;

    info->rx_desc_lim.nb_min = info->tx_desc_lim.nb_min = 1;
    info->rx_desc_lim.nb_max = caps.max_rx_descriptors;
    info->tx_desc_lim.nb_max = caps.max_tx_descriptors;
    info->rx_desc_lim.nb_seg_max = info->rx_desc_lim.nb_mtu_seg_max = caps.max_rx_segments;
    info->tx_desc_lim.nb_seg_max = info->tx_desc_lim.nb_mtu_seg_max = caps.max_tx_segments;
    info->default_rxportconf = info->default_txportconf = {
        .burst_size = 32,
        .ring_size = 1024,
        .nb_queues = 1,
    };
    info->default_rxconf.rx_drop_en = 1;
    return 0;
}

void get_rx_queue_info(rte_eth_dev* dev, uint16_t index, rte_eth_rxq_info* info) {
    const auto& ring = *static_cast<RxRing*>(dev->data->rx_queues[index]);
    info->mp = ring.pool;
    info->nb_desc = ring.descriptors;
    info->scattered_rx =
        ring.log_segments != 0 || (shared_of(*dev).rx_choice.is_striding &&
                                   (ring.offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0);
    info->rx_buf_size = ring.buffer_size - RTE_PKTMBUF_HEADROOM;
    info->conf.offloads = ring.offloads;
    info->conf.rx_free_thresh = ring.refill_threshold;
    info->conf.rx_drop_en = 1;
    info->conf.rx_deferred_start = ring.deferred_start;
}

void get_tx_queue_info(rte_eth_dev* dev, uint16_t index, rte_eth_txq_info* info) {
    const auto& ring = *static_cast<TxRing*>(dev->data->tx_queues[index]);
    info->nb_desc = ring.descriptors;
    info->conf.offloads = ring.offloads;
    const bool is_direct = shared_of(*dev).capabilities.is_direct;
    info->conf.tx_free_thresh =
        is_direct ? static_cast<const DirectTxRing&>(ring).free_threshold : 0;
    info->conf.tx_rs_thresh = ring.signal_each_call ? 0 : ring.signal_interval;
    info->conf.tx_deferred_start = ring.deferred_start;
}

template <auto choice>
int get_burst_mode(rte_eth_dev* dev, uint16_t, rte_eth_burst_mode* mode) {
    snprintf(mode->info, sizeof mode->info, "%s", (shared_of(*dev).*choice).mode().c_str());
    return 0;
}

int get_firmware(rte_eth_dev* dev, char* version, size_t size) {
    const size_t needed = snprintf(version, size, "%s", shared_of(*dev).capabilities.firmware) + 1;
    return needed <= size ? 0 : needed;
}

std::span<const uint32_t> packet_types(const rte_eth_dev& dev) {
    const Capabilities& caps = shared_of(dev).capabilities;
    const std::span<const uint32_t> all = reported_packet_types;
    return !caps.is_direct ? all.last(1) : caps.parses_tunnels ? all : all.subspan(tunnel_types);
}

void get_pause(rte_eth_dev& dev, rte_eth_fc_conf* pause) {
    *pause = shared_of(dev).netdev.pause();
}

void get_module_info(rte_eth_dev& dev, rte_eth_dev_module_info* info) {
    *info = shared_of(dev).netdev.module_info();
}

void read_module(rte_eth_dev& dev, rte_dev_eeprom_info* request) {
    shared_of(dev).netdev.read_module(request->offset,
                                      {static_cast<uint8_t*>(request->data), request->length});
}

unsigned frames_waiting(RxRing& ring) {
    return shared_of(rte_eth_devices[ring.port]).rx_choice.bursts().frames_waiting(ring);
}

// The frames that wait, and those that the card has room for.
MLXQ_RACY_QUERY unsigned frames_posted(const RxRing& ring) {
    if (!shared_of(rte_eth_devices[ring.port]).rx_choice.is_striding) {
        return ring.head - ring.tail;
    }
    return ring.state == State::stopped ? 0
                                        : static_cast<const StridingRxRing&>(ring).strides_posted();
}

// ethdev's descriptors count buffers, and a frame takes all those of its WQE.
DescriptorCount count_rx_descriptors(void* queue) {
    auto& ring = *static_cast<RxRing*>(queue);
    return frames_waiting(ring) << ring.log_segments;
}

MLXQ_RACY_QUERY int rx_descriptor_status(void* queue, uint16_t offset) {
    auto& ring = *static_cast<RxRing*>(queue);
    if (offset >= ring.descriptors) {
        return -EINVAL;
    }
    const unsigned frame = offset >> ring.log_segments;
    return frame < frames_waiting(ring)  ? RTE_ETH_RX_DESC_DONE
           : frame < frames_posted(ring) ? RTE_ETH_RX_DESC_AVAIL
                                         : RTE_ETH_RX_DESC_UNAVAIL;
}

// The offset is from the next descriptor to be used, so those in flight come last.
MLXQ_RACY_QUERY int tx_descriptor_status(void* queue, uint16_t offset) {
    auto& ring = *static_cast<TxRing*>(queue);
    if (offset >= ring.descriptors) {
        return -EINVAL;
    }
    const unsigned in_flight =
        ring.state == State::running
            ? shared_of(rte_eth_devices[ring.port]).tx_choice.bursts().count_in_flight(ring)
            : ring.head - ring.completed;
    return offset < ring.size() - in_flight ? RTE_ETH_TX_DESC_DONE : RTE_ETH_TX_DESC_FULL;
}

// rte_power_monitor calls this with the watched byte, and does not sleep if it returns -1.
enum { monitored_lap, monitor_must_poll };
template <typename Cqe>
int has_work(uint64_t op_own, const uint64_t* opaque) {
    const bool is_written = Cqe::is_written(op_own, opaque[monitored_lap]);
    return is_written || opaque[monitor_must_poll] != 0 ? -1 : 0;
}

// The byte to watch is the last of the next CQE, which holds the owner bit. No CQE would wake a
// queue that waits for a burst to reset it, or to give it buffers once its pool has some.
int get_monitor_address(void* queue, rte_power_monitor_cond* condition) {
    if (queue == nullptr) {
        return -EINVAL;
    }
    const SharedPort& shared = shared_of(rte_eth_devices[static_cast<Ring*>(queue)->port]);
    if (!shared.capabilities.is_direct) {
        return -ENOTSUP;
    }
    if (!shared.running) {
        return -EINVAL;
    }
    const auto& ring = *static_cast<DirectRxRing*>(queue);
    const size_t slot = ring.cq.index & ring.cq.mask;
    condition->addr = ring.cq.cqes + (slot + 1) * shared.rx_choice.cqe_size - 1;
    condition->size = sizeof(uint8_t);
    condition->fn = shared.rx_choice.format == RingFormat::mlx4 ? has_work<mlx4::Cqe<64>>
                                                                : has_work<mlx5::Cqe<64>>;
    condition->opaque[monitored_lap] = ring.cq.index >> ring.cq.log_size;
    condition->opaque[monitor_must_poll] =
        ring.state == State::failed || (ring.state == State::running && frames_posted(ring) == 0);
    return 0;
}

// Since 25.11, ethdev calls its fast operations without looking for null.
template <typename Result, typename... Arguments>
Result unsupported(Arguments...) {
    return -ENOTSUP;
}

}  // namespace

void set_bursts(rte_eth_dev& dev, bool running) {
    dev.rx_pkt_burst =
        running ? shared_of(dev).rx_choice.bursts().receive : rte_eth_pkt_burst_dummy;
    dev.tx_pkt_burst =
        running ? shared_of(dev).tx_choice.bursts().transmit : rte_eth_pkt_burst_dummy;
    dev.tx_pkt_prepare = check_packets;
    dev.rx_queue_count = running ? count_rx_descriptors : unsupported<DescriptorCount, void*>;
    dev.rx_descriptor_status = running ? rx_descriptor_status : unsupported<int, void*, uint16_t>;
    dev.tx_descriptor_status = running ? tx_descriptor_status : unsupported<int, void*, uint16_t>;
}

void add_information(eth_dev_ops& operations) {
    operations.dev_infos_get = get_info;
    operations.rxq_info_get = get_rx_queue_info;
    operations.txq_info_get = get_tx_queue_info;
    operations.rx_burst_mode_get = get_burst_mode<&SharedPort::rx_choice>;
    operations.tx_burst_mode_get = get_burst_mode<&SharedPort::tx_choice>;
    operations.fw_version_get = get_firmware;
    operations.dev_supported_ptypes_get = supported_ptypes<packet_types>;
    operations.flow_ctrl_get = entry<get_pause>;
    operations.get_module_info = entry<get_module_info>;
    operations.get_module_eeprom = entry<read_module>;
    operations.get_monitor_addr = get_monitor_address;
    operations.is_removed = [](rte_eth_dev* dev) -> int { return shared_of(*dev).removed; };
    operations.tx_done_cleanup = [](void* queue, uint32_t limit) -> int {
        auto& ring = *static_cast<TxRing*>(queue);
        const rte_eth_dev& dev = rte_eth_devices[ring.port];
        if (dev.tx_pkt_burst == rte_eth_pkt_burst_dummy) {
            return shared_of(dev).running ? -ENOTSUP : 0;
        }
        return shared_of(dev).tx_choice.bursts().clean_up(ring, limit);
    };
}

}  // namespace mlxq
