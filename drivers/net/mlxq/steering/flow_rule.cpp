#include "flow_rule.h"

#include <rte_string_fns.h>

#include <algorithm>

#include "error.h"

namespace mlxq {
namespace {

[[noreturn]] void refuse(const rte_flow_action& action, const char* message, int code = ENOTSUP) {
    throw FlowRefusal{code, RTE_FLOW_ERROR_TYPE_ACTION, &action, message};
}

void check_attributes(const rte_flow_attr& attributes, Family family) {
    const auto require = [&](bool condition, rte_flow_error_type type, const char* message) {
        if (!condition) {
            throw FlowRefusal{ENOTSUP, type, &attributes, message};
        }
    };
    require(attributes.group == 0, RTE_FLOW_ERROR_TYPE_ATTR_GROUP, "there is only group 0");
    require(attributes.egress == 0, RTE_FLOW_ERROR_TYPE_ATTR_EGRESS, "rules are ingress only");
    require(attributes.transfer == 0, RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER, "rules are ingress only");
    require(attributes.ingress != 0, RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, "a rule must be ingress");
    require(attributes.priority < flow_priorities(family), RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY,
            family == Family::mlx4 ? "priorities go from 0 to 4094" : "priorities go from 0 to 3");
}

template <typename Configuration>
const Configuration& configuration_of(const rte_flow_action& action) {
    if (action.conf == nullptr) {
        refuse(action, "the action needs a configuration", EINVAL);
    }
    return *static_cast<const Configuration*>(action.conf);
}

Spread parse_rss(const rte_flow_action& action, const Capabilities& can, const RssKey& port_key) {
    const auto& rss = configuration_of<rte_flow_action_rss>(action);
    if (rss.func != RTE_ETH_HASH_FUNCTION_DEFAULT && rss.func != RTE_ETH_HASH_FUNCTION_TOEPLITZ) {
        refuse(action, "the card's only hash is Toeplitz; for symmetry, give a symmetric key");
    }
    if (rss.level > 1) {
        refuse(action, "RSS hashes the outer headers only; use level 0 or 1");
    }
    if (rss.queue_num == 0 || rss.queue == nullptr) {
        refuse(action, "RSS needs at least one queue", EINVAL);
    }
    try {
        Spread spread{
            .queues = {rss.queue, rss.queue + std::min(rss.queue_num, can.max_rx_queues + 1)},
            .types = rss.types != 0 ? rss.types : RTE_ETH_RSS_IP,
            .key = rss.key_len != 0 ? rss_key_from(rss.key, rss.key_len) : port_key,
        };
        check_spread(spread, can);
        return spread;
    } catch (const Error& error) {
        static thread_local char message[200];
        rte_strlcpy(message, error.what(), sizeof message);
        refuse(action, message, error.code());
    }
}

uint32_t parse_tag(const rte_flow_action& action, const Capabilities& can) {
    if (can.is_mlx4()) {
        refuse(action, "a ConnectX-3 cannot mark or flag packets");
    }
    if (action.type == RTE_FLOW_ACTION_TYPE_FLAG) {
        return flag_tag;
    }
    const uint32_t mark = configuration_of<rte_flow_action_mark>(action).id;
    if (mark >= mark_limit) {
        refuse(action, "a mark must be below 0xfffff0", EINVAL);
    }
    return mark + 1;
}

}  // namespace

FlowRule parse_rule(const rte_flow_attr& attributes, const rte_flow_item* items,
                    const rte_flow_action* actions, const Capabilities& can, unsigned queues,
                    const RssKey& port_key) {
    check_attributes(attributes, can.family);
    FlowRule rule{parse_pattern(items, can.family), attributes.priority};
    const Headers& outer = rule.match.outer;
    if (can.is_mlx4() && rule.priority != 0 && outer.transport == Transport::udp &&
        outer.ports.mask.dst_port != 0) {
        throw FlowRefusal{ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY, &attributes,
                          "a ConnectX-3 tries a rule on a UDP destination port first, whatever "
                          "its priority; give it priority 0"};
    }
    const rte_flow_action* fate = nullptr;
    const rte_flow_action* action = actions;
    for (; action->type != RTE_FLOW_ACTION_TYPE_END; ++action) {
        switch (action->type) {
        case RTE_FLOW_ACTION_TYPE_VOID:
            break;
        case RTE_FLOW_ACTION_TYPE_MARK:
        case RTE_FLOW_ACTION_TYPE_FLAG:
            if (rule.tag != 0) {
                refuse(*action, "a rule has one mark or flag at most");
            }
            rule.tag = parse_tag(*action, can);
            break;
        case RTE_FLOW_ACTION_TYPE_QUEUE:
        case RTE_FLOW_ACTION_TYPE_RSS:
        case RTE_FLOW_ACTION_TYPE_DROP:
            if (fate != nullptr) {
                refuse(*action, "a rule has only one of queue, rss and drop");
            }
            fate = action;
            break;
        default:
            refuse(*action, "the actions are queue, rss, drop, mark and flag");
        }
    }
    if (fate == nullptr) {
        refuse(*action, "a rule needs one of queue, rss and drop", EINVAL);
    }
    if (fate->type == RTE_FLOW_ACTION_TYPE_QUEUE) {
        rule.spread = Spread{.queues = {configuration_of<rte_flow_action_queue>(*fate).index}};
    } else if (fate->type == RTE_FLOW_ACTION_TYPE_RSS) {
        rule.spread = parse_rss(*fate, can, port_key);
    } else {
        rule.tag = 0;  // Nobody would see it.
    }
    if ((rule.spread ? std::ranges::max(rule.spread->queues) : 0U) >= queues) {
        refuse(*fate, "the port is not configured with that many Rx queues", EINVAL);
    }
    return rule;
}

}  // namespace mlxq
