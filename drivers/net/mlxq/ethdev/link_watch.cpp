#include "link_watch.h"

#include <poll.h>
#include <rte_alarm.h>

#include <utility>

#include "shared_port.h"

namespace mlxq {
namespace {

// The port's event can come well before the kernel's interface agrees.
constexpr uint64_t recheck_microseconds = 20'000;
constexpr unsigned rechecks = 250;

bool is_up(rte_eth_dev& dev) {
    rte_eth_link link;
    rte_eth_linkstatus_get(&dev, &link);
    return link.link_status == RTE_ETH_LINK_UP;
}

}  // namespace

InterruptHandle make_interrupt_handle(int descriptor) {
    InterruptHandle handle(rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE),
                           rte_intr_instance_free);
    if (!handle) {
        throw std::bad_alloc();
    }
    rte_intr_type_set(handle.get(), RTE_INTR_HANDLE_EXT);
    rte_intr_fd_set(handle.get(), descriptor);
    return handle;
}

void update_link(rte_eth_dev& dev, const Device* device) {
    const SharedPort& shared = shared_of(dev);
    constexpr unsigned carrier = IFF_UP | IFF_RUNNING;
    bool up = is_up(dev);
    if (shared.removed) {
        up = false;
    } else if (const std::optional<unsigned> flags = shared.netdev.flags()) {
        up = (*flags & carrier) == carrier;
    } else if (device != nullptr) {
        up = device->is_active().value_or(false);
    }
    const LinkSettings settings = shared.netdev.link_settings();
    rte_eth_link link;
    std::memset(&link, 0, sizeof link);  // ethdev compares the padding too.
    link.link_speed = up ? settings.speed : RTE_ETH_SPEED_NUM_NONE;
    link.link_duplex = settings.full_duplex;
    link.link_autoneg = settings.autonegotiates;
    link.link_status = up;
    rte_eth_linkstatus_set(&dev, &link);
}

LinkWatch::LinkWatch(rte_eth_dev& dev, const Device& device)
    : dev_(dev), device_(device), interrupt_(make_interrupt_handle(device.context()->async_fd)) {
    update_link(dev, &device);
    announced_up_ = is_up(dev);
    const char* action = "listen for the device's events";
    check(make_nonblocking(device.context()->async_fd), action);
    check(-rte_intr_callback_register(interrupt_.get(), on_readable, this), action);
}

LinkWatch::~LinkWatch() {
    rte_intr_callback_unregister_sync(interrupt_.get(), on_readable, this);
    rte_eal_alarm_cancel(check_link, this);
    rte_eal_alarm_cancel(announce_removal, this);
}

// Returns false once the device has failed or gone.
bool LinkWatch::read_events() {
    ibv_async_event event{};
    while (ibv_get_async_event(device_.context(), &event) == 0) {
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
            return false;  // It names no port, and is for all.
        }
        const bool up = event.event_type == IBV_EVENT_PORT_ACTIVE;
        if ((up || event.event_type == IBV_EVENT_PORT_ERR) &&
            event.element.port_num == device_.port()) {
            expect_up_ = up;
            checks_left_ = rechecks;
            rte_eal_alarm_cancel(check_link, this);
            rte_eal_alarm_set(1, check_link, this);
        }
    }
    const bool broken = errno == EIO;
    pollfd descriptor{.fd = device_.context()->async_fd};
    return !broken && poll(&descriptor, 1, 0) <= 0;
}

// A file descriptor that has hung up is always ready, and would keep EAL's thread busy.
void LinkWatch::on_readable(void* self) {
    auto& watch = *static_cast<LinkWatch*>(self);
    if (watch.read_events()) {
        return;
    }
    rte_intr_callback_unregister_pending(watch.interrupt_.get(), on_readable, self, nullptr);
    if (!shared_of(watch.dev_).removed.exchange(true)) {
        log(RTE_LOG_ERR, "%s: the device has failed or was removed; close the port",
            watch.dev_.data->name);
        rte_eal_alarm_set(1, announce_removal, self);
    }
}

void LinkWatch::check_link(void* self) {
    auto& watch = *static_cast<LinkWatch*>(self);
    rte_eth_dev& dev = watch.dev_;
    guarded(dev.data->name, [&] { update_link(dev, &watch.device_); });
    const bool up = is_up(dev);
    if (up != watch.expect_up_ && --watch.checks_left_ != 0) {
        rte_eal_alarm_set(recheck_microseconds, check_link, self);
    }
    if (std::exchange(watch.announced_up_, up) != up && dev.data->dev_conf.intr_conf.lsc != 0) {
        rte_eth_dev_callback_process(&dev, RTE_ETH_EVENT_INTR_LSC, nullptr);
    }
}

void LinkWatch::announce_removal(void* self) {
    rte_eth_dev& dev = static_cast<LinkWatch*>(self)->dev_;
    guarded(dev.data->name, [&] { update_link(dev, nullptr); });
    if (dev.data->dev_conf.intr_conf.rmv != 0) {
        rte_eth_dev_callback_process(&dev, RTE_ETH_EVENT_INTR_RMV, nullptr);
    }
}

}  // namespace mlxq
