#pragma once

#include <rte_interrupts.h>

#include "device/device.h"

namespace mlxq {

using InterruptHandle = std::unique_ptr<rte_intr_handle, decltype(&rte_intr_instance_free)>;

// Makes a handle for a file descriptor that EAL polls but does not read.
InterruptHandle make_interrupt_handle(int descriptor);

// Reads the link into ethdev. A secondary process has no `device`.
void update_link(rte_eth_dev& dev, const Device* device);

// Turns the device's asynchronous events into ethdev's link and removal events. It runs on EAL's
// interrupt thread.
class LinkWatch {
public:
    LinkWatch(rte_eth_dev& dev, const Device& device);
    ~LinkWatch();

private:
    static void on_readable(void* self);
    bool read_events();

    // An application may close the port from its callback. So callbacks run from alarms, which can
    // be cancelled from within, and nothing follows them.
    static void check_link(void* self);
    static void announce_removal(void* self);

    rte_eth_dev& dev_;
    const Device& device_;
    InterruptHandle interrupt_;
    bool expect_up_ = false;
    unsigned checks_left_ = 0;
    bool announced_up_ = false;
};

}  // namespace mlxq
