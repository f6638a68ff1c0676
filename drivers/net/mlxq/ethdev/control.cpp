// The entry points for a port's life, queues and link.
#include "operations.h"
#include "port.h"
#include "processes.h"

namespace mlxq {
namespace {

template <auto method, typename... Arguments>
int forward(rte_eth_dev* dev, Arguments... arguments) {
    return guarded(dev->data->name, [&] { (Port::of(*dev).*method)(arguments...); });
}

template <auto method, Direction direction>
int for_queue(rte_eth_dev* dev, uint16_t index) {
    return forward<method>(dev, direction, index);
}

template <Direction direction>
void release_queue(rte_eth_dev* dev, uint16_t index) {
    Port::of(*dev).release(direction, index);
}

template <auto method>
int for_rx_queue(rte_eth_dev* dev, uint16_t index) {
    return guarded(dev->data->name, [&] { (Port::of(*dev).rx_queue(index).*method)(); });
}

// The link is the kernel's, so there is nothing to wait for.
void read_link(rte_eth_dev& dev, int) {
    update_link(dev, &Port::of(dev).backend());
}

template <bool up>
void set_link(rte_eth_dev& dev) {
    shared_of(dev).netdev.set_flag(IFF_UP, up, up ? "bring the link up" : "take the link down");
    read_link(dev, 0);
}

void set_pause(rte_eth_dev& dev, rte_eth_fc_conf* pause) {
    shared_of(dev).netdev.set_pause(*pause);
}

int read_clock(rte_eth_dev* dev, uint64_t* ticks) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    if (ibv_query_rt_values_ex(Port::of(*dev).backend().context(), &values) != 0) {
        return -ENOTSUP;
    }
    *ticks = values.raw_clock.tv_nsec;
    return 0;
}

}  // namespace

void add_control(eth_dev_ops& operations) {
    operations.dev_configure = forward<&Port::configure>;
    operations.dev_start = forward<&Port::start>;
    operations.dev_stop = forward<&Port::stop>;
    operations.dev_close = entry<close_port>;
    operations.mtu_set = forward<&Port::set_mtu>;

    operations.rx_queue_setup = forward<&Port::set_up_rx>;
    operations.tx_queue_setup = forward<&Port::set_up_tx>;
    operations.rx_queue_release = release_queue<Direction::rx>;
    operations.tx_queue_release = release_queue<Direction::tx>;
    operations.rx_queue_start = for_queue<&Port::start_queue, Direction::rx>;
    operations.tx_queue_start = for_queue<&Port::start_queue, Direction::tx>;
    operations.rx_queue_stop = for_queue<&Port::stop_queue, Direction::rx>;
    operations.tx_queue_stop = for_queue<&Port::stop_queue, Direction::tx>;
    operations.rx_queue_intr_enable = for_rx_queue<&RxQueue::enable_interrupt>;
    operations.rx_queue_intr_disable = for_rx_queue<&RxQueue::disable_interrupt>;

    operations.link_update = entry<read_link>;
    operations.dev_set_link_up = entry<set_link<true>>;
    operations.dev_set_link_down = entry<set_link<false>>;
    operations.flow_ctrl_set = entry<set_pause>;
    operations.read_clock = read_clock;
}

}  // namespace mlxq
