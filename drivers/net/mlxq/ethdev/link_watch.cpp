#include "link_watch.h"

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

bool update_link(rte_eth_dev& dev, const Device* device) {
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
    return rte_eth_linkstatus_set(&dev, &link) == 0;
}

LinkWatch::LinkWatch(rte_eth_dev& dev, const Device& device) : dev_(dev), device_(device) {
    update_link(dev, &device);
    announced_up_ = is_up(dev);
    events_.emplace(device, [this](Events::Kind kind) { on_event(kind); });
}

LinkWatch::~LinkWatch() {
    events_.reset();
    rte_eal_alarm_cancel(check_link, this);
    rte_eal_alarm_cancel(announce_removal, this);
}

void LinkWatch::on_event(Events::Kind kind) {
    if (kind != Events::Kind::removed) {
        expect_up_ = kind == Events::Kind::link_up;
        checks_left_ = rechecks;
        rte_eal_alarm_cancel(check_link, this);
        rte_eal_alarm_set(1, check_link, this);
    } else if (!shared_of(dev_).removed.exchange(true)) {
        log(RTE_LOG_ERR, "%s: the device has failed or was removed; close the port",
            dev_.data->name);
        rte_eal_alarm_set(1, announce_removal, this);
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
