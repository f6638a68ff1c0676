#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "port.h"

namespace mlxq::bench {

// A workload's tunnel: what its frames are, and what the mbufs call it.
struct TunnelKind {
    harness::Tunnel frames;
    uint64_t flag;
};
TunnelKind tunnel_of(const Workload& workload);

// Numbered IPv4 frames with valid checksums: TCP where they are to be segmented, else UDP. Each
// burst belongs to one flow, which RSS sends to the next queue in turn.
class Traffic {
public:
    Traffic(const Port& port, const Workload& workload);

    // Valid until the next call.
    std::span<const uint8_t> frame(uint32_t number);

    // A frame whose headers lie where those of all the others do.
    const harness::Frame& layout() const { return frames_[0][0]; }

private:
    harness::Frame make_frame(unsigned flow, unsigned size) const;
    std::vector<unsigned> find_flow_for_each_queue() const;
    unsigned queue_of(unsigned flow) const;

    const Port& port_;
    const Workload& workload_;
    std::vector<std::vector<harness::Frame>> frames_;  // By queue, then by place in the sizes.
};

}  // namespace mlxq::bench
