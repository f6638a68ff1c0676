// The counts of one rte_flow rule, over all of its hardware rules and across stops.
#pragma once

#include <functional>

#include "base/verbs_handles.h"

namespace mlxq {

// A rule in the card. It keeps alive what it needs there, and is removed with its last reference.
using HardwareRule = std::shared_ptr<ibv_flow>;

struct FlowCounts {
    uint64_t packets = 0;
    uint64_t bytes = 0;
};

// The kernel lets verbs counters be read only while a rule uses them. So they exist only that long,
// and are read once more before the last such rule goes.
class FlowCounter : public std::enable_shared_from_this<FlowCounter> {
public:
    // Calls `create`, which is to make a rule that counts in `verbs_counters()`.
    HardwareRule install(ibv_context* context, const std::function<Owned<ibv_flow>()>& create);
    ibv_counters* verbs_counters() const { return counters_.get(); }

    // Each reading of a rule in the card is a firmware command.
    FlowCounts read(bool reset);

private:
    void release(ibv_flow* flow);

    Owned<ibv_counters> counters_;
    unsigned hardware_rules_ = 0;
    FlowCounts offset_;  // What to add to the card's counts, which nothing resets.
};

}  // namespace mlxq
