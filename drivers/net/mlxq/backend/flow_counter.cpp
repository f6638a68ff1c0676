#include "flow_counter.h"

namespace mlxq {
namespace {

constexpr std::array counted{IBV_COUNTER_PACKETS, IBV_COUNTER_BYTES};

Owned<ibv_counters> create_counters(ibv_context* context) {
    ibv_counters_init_attr none{};
    Owned<ibv_counters> counters =
        own(ibv_create_counters(context, &none), "create a flow counter");
    for (uint32_t index = 0; index < counted.size(); ++index) {
        ibv_counter_attach_attr point{counted[index], index};
        check(ibv_attach_counters_point_flow(counters.get(), &point, nullptr),
              "set up a flow counter");
    }
    return counters;
}

}  // namespace

HardwareRule FlowCounter::install(ibv_context* context,
                                  const std::function<Owned<ibv_flow>()>& create) {
    if (!counters_) {
        counters_ = create_counters(context);
    }
    ibv_flow* flow = nullptr;
    try {
        flow = create().release();
    } catch (...) {
        if (hardware_rules_ == 0) {
            counters_.reset();
        }
        throw;
    }
    ++hardware_rules_;
    return {flow, [self = shared_from_this()](ibv_flow* removed) { self->release(removed); }};
}

void FlowCounter::release(ibv_flow* flow) {
    if (hardware_rules_ == 1) {
        guarded("keeping a rule's counts", [&] { offset_ = read(false); });
    }
    Destroy()(flow);
    if (--hardware_rules_ == 0) {
        counters_.reset();
    }
}

FlowCounts FlowCounter::read(bool reset) {
    std::array<uint64_t, counted.size()> card{};
    if (counters_) {
        check(ibv_read_counters(counters_.get(), card.data(), card.size(), 0),
              "read a flow counter");
    }
    const FlowCounts counts{offset_.packets + card[0], offset_.bytes + card[1]};
    if (reset) {
        offset_ = {-card[0], -card[1]};
    }
    return counts;
}

}  // namespace mlxq
