// From an rte_flow rule to what the card can do, or to the part of it that the card cannot.
#pragma once

#include <rte_flow.h>

#include <optional>

#include "spread.h"

namespace mlxq {

struct FlowRule {
    Match match;
    unsigned priority = 0;
    std::optional<Spread> spread;  // None: drop.
    uint32_t tag = 0;
};

// What rte_flow_error_set takes. The message outlives the call.
struct FlowRefusal {
    int code;
    rte_flow_error_type type;
    const void* cause;
    const char* message;
};

constexpr unsigned flow_priorities(Family family) {
    return family == Family::mlx4 ? 4095 : 4;
}

// These throw a FlowRefusal.
Match parse_pattern(const rte_flow_item* items, Family family);
FlowRule parse_rule(const rte_flow_attr& attributes, const rte_flow_item* items,
                    const rte_flow_action* actions, const Capabilities& can, unsigned queues,
                    const RssKey& port_key);

}  // namespace mlxq
