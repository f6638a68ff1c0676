#include "events.h"

#include <poll.h>

namespace mlxq {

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

Events::Events(const Device& device, std::function<void(Kind)> handle)
    : device_(device),
      handle_(std::move(handle)),
      interrupt_(make_interrupt_handle(device.context()->async_fd)) {
    check(make_nonblocking(device.context()->async_fd), "listen for the device's events");
    check(-rte_intr_callback_register(interrupt_.get(), on_readable, this),
          "listen for the device's events");
}

Events::~Events() {
    rte_intr_callback_unregister_sync(interrupt_.get(), on_readable, this);
}

// False once the device has failed or gone.
bool Events::read_all() {
    ibv_async_event event{};
    while (ibv_get_async_event(device_.context(), &event) == 0) {
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
            return false;  // It names no port, and is for all.
        }
        const bool up = event.event_type == IBV_EVENT_PORT_ACTIVE;
        if ((up || event.event_type == IBV_EVENT_PORT_ERR) &&
            event.element.port_num == device_.port()) {
            handle_(up ? Kind::link_up : Kind::link_down);
        }
    }
    const bool broken = errno == EIO;
    pollfd descriptor{.fd = device_.context()->async_fd};
    return !broken && poll(&descriptor, 1, 0) <= 0;
}

// A descriptor that has hung up is always ready, and would keep EAL's thread busy.
void Events::on_readable(void* self) {
    auto& events = *static_cast<Events*>(self);
    if (!events.read_all()) {
        rte_intr_callback_unregister_pending(events.interrupt_.get(), on_readable, self, nullptr);
        events.handle_(Kind::removed);
    }
}

}  // namespace mlxq
