#pragma once

#include "card/receive_queue.h"
#include "pipeline/steering.h"
#include "wire/wire.h"

namespace mlxq::sim {

// Joins a wire to the queues: filters, steers and counts.
class Port {
public:
    Port(unsigned index, Wire& wire, const Steering& steering);

    unsigned index() const { return index_; }
    const Interface& interface() const { return run().interfaces[index_]; }

    // The embedded switch goes by `destination`, which a ConnectX-3 takes from the WQE.
    void transmit(Bytes frame, const Mac& destination);
    // With --pause: whether the other end has asked this one to stop sending.
    bool is_paused() const { return run().config.pauses && wire_.is_paused(index_); }
    // Sends the traffic that a kernel makes by itself: empty ARP, IPv6 and LLDP frames, each to its
    // broadcast or multicast address.
    void chatter();

    // Takes up to `budget` frames from the wire, and returns how many.
    unsigned receive(unsigned budget);

    // The most frames that a replay leaves unread in a queue.
    static unsigned replay_window();

private:
    struct Delivery {
        ReceiveQueue* queue;
        Arrival arrival;
        bool is_kernels;
    };

    bool wire_may_start();
    bool rules_have_settled() const;
    // Returns false if there is no room. The frame then waits, unless it was made on demand.
    bool offer(Bytes frame);
    void count_arrival(Bytes frame, std::optional<Drop> filtered, std::optional<Drop> drop);
    std::optional<Drop> filter(Bytes frame) const;
    std::optional<Drop> steer(Bytes frame);
    bool has_room();
    bool too_long(Bytes frame) const;

    unsigned index_;
    Wire& wire_;
    Pacing pacing_;
    const CardType& card_;
    PortCounters& counters_;
    Input& input_;
    const Steering& steering_;
    Headers headers_;  // These three describe the frame that is being received.
    Verdict verdict_;
    std::vector<Delivery> deliveries_;
    std::chrono::steady_clock::time_point last_replayed_;
    bool window_suspended_ = false;
    bool has_told_of_mtu_ = false;
};

}  // namespace mlxq::sim
