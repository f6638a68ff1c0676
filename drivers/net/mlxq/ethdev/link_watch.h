#pragma once

#include "device/events.h"

namespace mlxq {

// Reads the link into ethdev. A secondary process has no `device`. Returns whether it changed.
bool update_link(rte_eth_dev& dev, const Device* device);

// Turns the device's events into ethdev's link and removal events.
class LinkWatch {
public:
    LinkWatch(rte_eth_dev& dev, const Device& device);
    ~LinkWatch();

private:
    void on_event(Events::Kind kind);

    // An application may close the port from its callback. So callbacks run from alarms, which can
    // be cancelled from within, and nothing follows them.
    static void check_link(void* self);
    static void announce_removal(void* self);

    rte_eth_dev& dev_;
    const Device& device_;
    bool expect_up_ = false;
    unsigned checks_left_ = 0;
    bool announced_up_ = false;
    std::optional<Events> events_;
};

}  // namespace mlxq
