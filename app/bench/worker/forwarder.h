#pragma once

#include <array>
#include <cstdint>

#include "port.h"
#include "traffic.h"
#include "tx_memory.h"

// The instructions of a trial are those inside these two, found by name in callgrind's file.
extern "C" {
uint16_t bench_rx_burst(uint16_t port, uint16_t queue, rte_mbuf** packets, uint16_t count);
uint16_t bench_tx_burst(uint16_t port, uint16_t queue, rte_mbuf** packets, uint16_t count);
}

namespace mlxq::bench {

struct Conditions {
    bool counted = false;  // Has callgrind collect during the driver's bursts.
    bool cold = false;     // Evicts CQEs and packets from the caches before each poll.
};

// Forwards a workload through one driver. The card works between the bursts, and every frame is
// checked as it arrives and as it leaves; anything amiss throws.
class Forwarder {
public:
    Forwarder(const Driver& driver, const Workload& workload);

    // Forwards at least this many packets, or polls as often if the workload has none. Returns the
    // cycles per packet that were spent in the driver's bursts, or in the whole loop.
    Cost run(unsigned packets, Conditions conditions = {});

    Port& port() { return port_; }

private:
    class Meter;

    void poll_empty(Meter& meter);
    uint16_t offer(unsigned frames, bool cold);
    void forward_burst(Meter& meter, bool cold);
    void run_loop(Meter& meter, bool cold);
    void check_received(const rte_mbuf& packet, size_t size) const;
    void request_offloads(rte_mbuf& packet) const;
    harness::Bytes as_sent(std::span<const uint8_t> frame) const;
    void check_sent(uint32_t up_to);

    Workload workload_;
    std::shared_ptr<TxMemory> tx_memory_;
    Port port_;
    Traffic traffic_;
    uint64_t rx_flags_;                     // Those that every packet must have.
    std::array<rte_mbuf*, 128> packets_{};  // Room for a full burst after a short one.
    uint32_t injected_ = 0;
    uint32_t captured_ = 0;
};

}  // namespace mlxq::bench
