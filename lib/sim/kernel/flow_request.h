#pragma once

#include <infiniband/verbs.h>

#include <string>

#include "kernel/command.h"
#include "kernel/rule_tables.h"

namespace mlxq::sim {

// mlx5_ib has a flow table for each priority, and after those one for the rules that match only
// multicast.
constexpr unsigned mlx5_last_priority = 15;
constexpr unsigned mlx5_multicast_level = mlx5_last_priority + 1;
constexpr uint32_t tag_limit = 1U << 24;

struct FlowSpec {
    uint32_t type;  // IBV_FLOW_SPEC_*, without the inner flag.
    bool inner;
    Bytes body;
    uint32_t previous_type;  // With the inner flag. It says where an MPLS label is.

    // A filter spec is its value, then its mask.
    template <typename Filter>
    Filter value() const {
        return load_prefix<Filter>(body.first(body.size() / 2));
    }
    template <typename Filter>
    Filter mask() const {
        return load_prefix<Filter>(body.subspan(body.size() / 2));
    }
};

struct FlowRequest {
    uint32_t qp_handle;
    uint32_t type;
    uint32_t flags;
    unsigned priority;
    unsigned port;
    std::vector<FlowSpec> specs;
};

// Checks what the uverbs core checks.
FlowRequest read_flow_request(Command& command);

// As in "eth,ipv4,udp".
std::string spec_names(const FlowRequest& request);

// Adds one spec to a rule, as mlx5_ib would. mlx4_ib's rules are a subset.
void apply_spec(const FlowSpec& spec, Rule& rule);

// A default rule, for the unicast or the multicast frames that no other rule takes.
Rule leftover_rule(unsigned level, bool multicast, Receiver& receiver);

}  // namespace mlxq::sim
