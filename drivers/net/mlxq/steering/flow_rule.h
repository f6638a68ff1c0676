// From an rte_flow rule to a Rule. Both functions throw a FlowRefusal that points at the part which
// the card cannot do.
#pragma once

#include "backend/backend.h"

namespace mlxq {

Match parse_pattern(const rte_flow_item* items, const Backend& backend);
Rule parse_rule(const rte_flow_attr& attributes, const rte_flow_item* items,
                const rte_flow_action* actions, const Backend& backend, unsigned queue_count,
                const RssKey& port_key);

}  // namespace mlxq
