// Frames as UDP datagrams through a port.
#pragma once

#include "port.h"

struct rte_mbuf;

namespace mlxq::msg {

class UdpWire final : public Wire {
public:
    UdpWire(const Port& port, const Address& address) : port_(port), address_(address) {}
    UdpWire(const UdpWire&) = delete;
    UdpWire& operator=(const UdpWire&) = delete;
    ~UdpWire() override;

    std::byte* add(const Address& destination, Lane lane, size_t size) override;
    void flush() override;
    unsigned poll(Lane lane, FrameSink& sink, Time now) override;
    // The rest is for frames that a driver has not replaced yet.
    unsigned bulk_capacity() const override { return port_.ring_size() * 3 / 4; }

private:
    // Small, so that the peer works on one batch while the next is written.
    static constexpr uint16_t batch_size = 8;

    struct Batch {
        std::array<rte_mbuf*, batch_size> packets;
        uint16_t size = 0;
    };

    void send(Lane lane);
    void deliver(const rte_mbuf& packet, FrameSink& sink) const;

    const Port& port_;
    const Address address_;
    std::array<Batch, 2> batches_;
};

}  // namespace mlxq::msg
