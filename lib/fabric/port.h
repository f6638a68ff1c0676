// From a device to a running lib/msg endpoint: EAL, the driver and the ethdev port.
#pragma once

#include <memory>

#include "device.h"

namespace mlxq::fabric {

class Port {
public:
    // Starts EAL, unless the program has. Throws Error or msg::Error.
    Port(const Device& device, const Settings& settings);
    ~Port();

    msg::Endpoint* operator->() const { return endpoint_.get(); }
    msg::Endpoint& operator*() const { return *endpoint_; }

private:
    class Probe;

    void open(const Device& device, const Settings& settings);
    void close();

    const bool is_memif_;
    std::unique_ptr<Probe> probe_;
    std::unique_ptr<msg::Endpoint> endpoint_;
};

}  // namespace mlxq::fabric
