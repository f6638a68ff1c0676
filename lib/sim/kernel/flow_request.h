#pragma once

#include <infiniband/verbs.h>

#include <string>

#include "kernel/command.h"
#include "kernel/rule_tables.h"

namespace mlxq::sim {

struct FlowSpec {
    uint32_t type;  // IBV_FLOW_SPEC_*, without the inner flag.
    bool inner;
    Bytes body;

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
