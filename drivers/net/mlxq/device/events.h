#pragma once

#include <rte_interrupts.h>

#include <functional>

#include "device.h"

namespace mlxq {

using InterruptHandle = std::unique_ptr<rte_intr_handle, decltype(&rte_intr_instance_free)>;

// Makes a handle for a file descriptor that EAL polls but does not read.
InterruptHandle make_interrupt_handle(int descriptor);

// Hears the device's asynchronous events, on EAL's interrupt thread.
class Events {
public:
    enum class Kind { link_up, link_down, removed };

    Events(const Device& device, std::function<void(Kind)> handle);
    ~Events();
    Events(const Events&) = delete;
    Events& operator=(const Events&) = delete;

private:
    static void on_readable(void* self);
    bool read_all();

    const Device& device_;
    std::function<void(Kind)> handle_;
    InterruptHandle interrupt_;
};

}  // namespace mlxq
