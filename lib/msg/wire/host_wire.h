// An endpoint's wire to all its peers: UDP through the port, or shared memory for peers on the same
// port.
#pragma once

#include "host_address.h"
#include "local_wire.h"
#include "udp_wire.h"

namespace mlxq::msg {

class HostWire final : public Wire {
public:
    HostWire(uint16_t port, const PortSettings& settings)
        : address_(port, settings),
          port_(port, address(), settings),
          udp_(port_, address()),
          local_(address()) {}

    const Address& address() const { return address_.get(); }
    uint16_t fragment_size() const { return port_.fragment_size(); }

    std::byte* add(const Address& destination, Lane lane, size_t size) override {
        return destination.shares_port_with(address()) ? local_.add(destination, lane, size)
                                                       : udp_.add(destination, lane, size);
    }
    void flush() override {
        udp_.flush();
        local_.flush();
    }
    unsigned poll(Lane lane, FrameSink& sink, Time now) override {
        return udp_.poll(lane, sink, now) + local_.poll(lane, sink, now);
    }
    unsigned capacity() const override { return udp_.capacity(); }
    bool is_unplugged(const Address& destination) override {
        return !destination.shares_port_with(address()) && udp_.is_unplugged(destination);
    }
    void explain_silence(const Address& destination) override {
        if (!destination.shares_port_with(address())) {
            udp_.explain_silence(destination);
        }
    }

private:
    HostAddress address_;
    Port port_;
    UdpWire udp_;
    LocalWire local_;
};

}  // namespace mlxq::msg
