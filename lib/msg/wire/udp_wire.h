// Frames as UDP datagrams through a port.
#pragma once

#include "port.h"

struct rte_mbuf;

namespace mlxq::msg {

class UdpWire final : public Wire {
public:
    UdpWire(const Port& port, const Address& address);
    UdpWire(const UdpWire&) = delete;
    UdpWire& operator=(const UdpWire&) = delete;
    ~UdpWire() override;

    std::byte* add(const Address& destination, Lane lane, size_t size) override;
    void flush() override;
    unsigned poll(Lane lane, FrameSink& sink, Time now) override;
    // The last quarter of the ring allows for buffers that the driver has not yet refilled.
    unsigned capacity() const override { return port_.ring_size() * 3 / 4; }
    bool is_unplugged(const Address& /*destination*/) override {
        return !has_had_link_ && !check_link();
    }
    void explain_silence(const Address& /*destination*/) override { check_link(); }

private:
    // A batch is sent once it has this many frames or bytes. It is small, so that the peer works on
    // one while the next is written, and large enough to hide the cost of its doorbell.
    static constexpr uint16_t batch_size = 8;
    static constexpr uint32_t batch_bytes = 8192;

    struct Batch {
        std::array<rte_mbuf*, batch_size> packets;
        uint16_t size = 0;
        uint32_t new_bytes = 0;  // Added since the last attempt to send.
    };

    struct Headers {
        rte_ether_hdr ether;
        rte_ipv4_hdr ip;
        rte_udp_hdr udp;
    };

    bool check_link();
    rte_mbuf* new_packet();
    void send(Lane lane);
    void deliver(const rte_mbuf& packet, FrameSink& sink) const;

    const Port& port_;
    const Address address_;
    Headers blank_{};     // A template, with no destination, length or checksum.
    uint32_t blank_sum_;  // The sum of the template's IP header.
    bool has_had_link_ = port_.interface_without_link().empty();
    bool is_outage_told_ = false;
    std::array<Batch, 2> batches_;
    rte_mbuf* spare_ = nullptr;  // A received mbuf, kept for the next send.
};

}  // namespace mlxq::msg
