// Two ports and the cable between them, for one case. A sends and B receives.
#pragma once

#include "end.h"

namespace mlxq::selftest {

using Frames = std::vector<Frame>;
using Arrivals = std::vector<Arrival>;

// What `mlxq selftest` asked for.
struct Job {
    struct Port {
        std::string interface;
        std::string device;  // With its devargs. Two ports of a ConnectX-3 may share it.
        bool is_connectx3 = false;
        bool is_vf = false;
    };
    std::array<Port, 2> ports;
    bool stock = false;
    Seconds link_patience{};
    Seconds measuring_time{};
};

struct Pace {
    unsigned tx_burst = 32;
    unsigned rx_burst = 32;
};

class Rig {
public:
    Rig(const Job& job, rte_mempool& pool) : job(job), pool_(pool) {}

    // Probes and starts both ports, and waits for the cable. A has one plain Rx queue. The case is
    // skipped unless A has the Tx offloads and B the Rx offloads. An RSS key turns RSS on. The
    // devargs are for ConnectX-4 and later, and a ConnectX-3 does not get them.
    void start(Settings settings = {});
    // Closes the ports. Fails if a frame is unaccounted for, or an mbuf is not back in its pool.
    void finish();

    End& a() { return ends_.at(0); }
    End& b() { return ends_.at(1); }
    void skip_unless_mlxq(const std::string& reason) const { skip_if(job.stock, reason); }

    // A pool that lasts as long as the ports.
    rte_mempool* add_pool(unsigned count, unsigned data_room);

    // Makes frames from A, and to B unless the recipe names an address. No two are alike.
    Frame frame(Recipe recipe = {});
    Frames frames(unsigned count, const Recipe& recipe = {});

    // Returns once frames have crossed in both directions. What was sent before is then in the
    // inbox, or lost.
    void await_cable();
    // The same, for a case that has made the card lose frames.
    void await_cable_and_forget();
    // A VF's filters reach the card some time after the call.
    void await_filters();

    void send(std::span<const Frame> frames);
    // Exactly these must arrive, each flow in order. The result is in the order of `expected`.
    Arrivals receive(const Frames& expected);
    // Sends `sent` and receives `expected`, with never more frames in flight than B has buffers
    // for.
    Arrivals convert(const Frames& sent, const Frames& expected, Pace pace = {});
    Arrivals carry(const Frames& frames, Pace pace = {}) { return convert(frames, frames, pace); }
    Arrivals admit_only(const Frames& wanted, const Frames& unwanted);

    // Gives a stray frame time to come, and fails if one does.
    void expect_silence();

    // How long to wait for a frame, or for a counter that the kernel updates only now and then.
    Seconds patience() const { return std::min(job.link_patience, Seconds(5)); }

    const Job& job;

private:
    void probe(const std::string& devargs);
    void await_probe(End& from, End& to);

    rte_mempool& pool_;
    std::vector<Pool> more_pools_;
    std::vector<End> ends_;
    uint32_t serial_ = 0;
};

}  // namespace mlxq::selftest
