#include "flow_rule.h"

#include <rte_string_fns.h>

#include <utility>

namespace mlxq {
namespace {

[[noreturn]] void refuse(const rte_flow_action& action, const char* message, int code = ENOTSUP) {
    throw FlowRefusal{code, RTE_FLOW_ERROR_TYPE_ACTION, &action, message};
}

void check_attributes(const rte_flow_attr& attributes, unsigned priorities) {
    const auto require = [&](bool condition, rte_flow_error_type type, const char* message) {
        if (!condition) {
            throw FlowRefusal{ENOTSUP, type, &attributes, message};
        }
    };
    require(attributes.group == 0, RTE_FLOW_ERROR_TYPE_ATTR_GROUP,
            "there is only group 0; for groups, use net/mlx5");
    require(attributes.egress == 0, RTE_FLOW_ERROR_TYPE_ATTR_EGRESS,
            "rules are ingress only; for egress rules, use net/mlx5");
    require(attributes.transfer == 0, RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER,
            "rules are ingress only; for transfer rules, use net/mlx5");
    require(attributes.ingress != 0, RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, "a rule must be ingress");
    static thread_local char range[40];
    snprintf(range, sizeof range, "priorities go from 0 to %u", priorities - 1);
    require(attributes.priority < priorities, RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY, range);
}

template <typename Configuration>
const Configuration& configuration_of(const rte_flow_action& action) {
    if (action.conf == nullptr) {
        refuse(action, "the action needs a configuration", EINVAL);
    }
    return *static_cast<const Configuration*>(action.conf);
}

// Types that only pick an end of the addresses or ports apply to every protocol that has those.
uint64_t with_protocols(uint64_t types) {
    constexpr uint64_t l3_ends = RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY;
    constexpr uint64_t l4_ends = RTE_ETH_RSS_L4_SRC_ONLY | RTE_ETH_RSS_L4_DST_ONLY;
    if ((types & ~(l3_ends | l4_ends)) != 0) {
        return types;
    }
    return types | RTE_ETH_RSS_IP | when((types & l4_ends) != 0, RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
}

RssConfig parse_rss(const rte_flow_action& action, const Backend& backend, const RssKey& port_key) {
    const auto& rss = configuration_of<rte_flow_action_rss>(action);
    if (rss.func != RTE_ETH_HASH_FUNCTION_DEFAULT && rss.func != RTE_ETH_HASH_FUNCTION_TOEPLITZ) {
        refuse(action, "the card's only hash is Toeplitz; for symmetry, give a symmetric key");
    }
    if (rss.level > 2) {
        refuse(action, "the card looks into one tunnel only; use level 0, 1 or 2");
    }
    if (rss.queue_num == 0 || rss.queue == nullptr) {
        refuse(action, "RSS needs at least one queue", EINVAL);
    }
    try {
        RssConfig config{
            .queues = {rss.queue, rss.queue + std::min(rss.queue_num,
                                                       backend.capabilities().max_rx_queues + 1)},
            .types = with_protocols(rss.types),
            .key = rss.key_len != 0 ? rss_key_from(rss.key, rss.key_len) : port_key,
            .is_inner = rss.level == 2,
        };
        backend.check_rss(config);
        return config;
    } catch (const Error& error) {
        static thread_local char message[200];
        rte_strlcpy(message, error.what(), sizeof message);
        refuse(action, message, error.code());
    }
}

Mark parse_mark(const rte_flow_action& action, const Backend& backend) {
    if (!backend.capabilities().marks_packets) {
        refuse(action, "this card cannot mark or flag packets");
    }
    if (action.type == RTE_FLOW_ACTION_TYPE_FLAG) {
        return {flag_tag};
    }
    const uint32_t mark = configuration_of<rte_flow_action_mark>(action).id;
    if (mark >= mark_limit) {
        refuse(action, "a mark must be below 0xfffff0", EINVAL);
    }
    return {mark + 1};
}

Action parse_action(const rte_flow_action& action, const Backend& backend, const RssKey& port_key) {
    switch (action.type) {
    case RTE_FLOW_ACTION_TYPE_QUEUE:
        return RssConfig{.queues = {configuration_of<rte_flow_action_queue>(action).index}};
    case RTE_FLOW_ACTION_TYPE_RSS:
        return parse_rss(action, backend, port_key);
    case RTE_FLOW_ACTION_TYPE_DROP:
        return Drop{};
    case RTE_FLOW_ACTION_TYPE_MARK:
    case RTE_FLOW_ACTION_TYPE_FLAG:
        return parse_mark(action, backend);
    case RTE_FLOW_ACTION_TYPE_COUNT:
        if (!backend.capabilities().counts_flows) {
            refuse(action, "this card has no flow counters");
        }
        return std::make_shared<FlowCounter>();
    default:
        refuse(
            action,
            "mlxq's actions are queue, rss, drop, mark, flag and count; to jump to a group or to "
            "change packets, use net/mlx5");
    }
}

// Whether the action can go with the rule's pattern and earlier actions.
void check_fit(const rte_flow_action& action, const Action& parsed, const Rule& rule) {
    if (std::holds_alternative<Mark>(parsed) && rule.find<Mark>() != nullptr) {
        refuse(action, "a rule has one mark or flag at most");
    }
    if (const auto* rss = std::get_if<RssConfig>(&parsed);
        rss != nullptr && rss->is_inner && !rule.match.is_tunnel) {
        refuse(action, "RSS at level 2 needs a tunnel in the pattern, such as vxlan or gre");
    }
    if (!std::holds_alternative<SharedCounter>(parsed)) {
        return;
    }
    if (rule.find<SharedCounter>() != nullptr) {
        refuse(action, "a rule has one count at most");
    }
    if (const char* field = matcher_only_field(rule.match)) {
        static thread_local char message[160];
        snprintf(message, sizeof message,
                 "without DevX, a rule on %s cannot count; leave one of them out, or use net/mlx5",
                 field);
        refuse(action, message);
    }
}

}  // namespace

Rule parse_rule(const rte_flow_attr& attributes, const rte_flow_item* items,
                const rte_flow_action* actions, const Backend& backend, unsigned queue_count,
                const RssKey& port_key) {
    check_attributes(attributes, backend.capabilities().flow_priorities);
    Rule rule{parse_pattern(items, backend), attributes.priority};
    const rte_flow_action* fate = nullptr;
    const rte_flow_action* action = actions;
    for (; action->type != RTE_FLOW_ACTION_TYPE_END; ++action) {
        if (action->type == RTE_FLOW_ACTION_TYPE_VOID) {
            continue;
        }
        Action parsed = parse_action(*action, backend, port_key);
        check_fit(*action, parsed, rule);
        const bool is_fate = std::holds_alternative<RssConfig>(parsed) || parsed == Action(Drop{});
        if (is_fate && std::exchange(fate, action) != nullptr) {
            refuse(*action, "a rule has only one of queue, rss and drop");
        }
        rule.actions.push_back(std::move(parsed));
    }
    if (fate == nullptr) {
        refuse(*action, "a rule needs one of queue, rss and drop", EINVAL);
    }
    if (rule.rx_queues_needed() > queue_count) {
        refuse(*fate, "the port is not configured with that many Rx queues", EINVAL);
    }
    if (rule.find<Drop>() != nullptr) {
        rule.remove<Mark>();  // Nobody would see a mark.
    }
    return rule;
}

}  // namespace mlxq
