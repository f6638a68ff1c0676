// rte_flow. An item's spec and mask, and an action's settings, are the bytes of their structures.
#include <rte_errno.h>
#include <rte_flow.h>

#include "shell.h"

namespace shell {
namespace {

const void* structure(const Json& object, const char* field) {
    if (!object.contains(field)) {
        return nullptr;
    }
    Bytes bytes = object[field];
    bytes.resize(128);  // Longer than any of them.
    return borrow(bytes);
}

// By DPDK's own names, such as "IPV4".
template <typename Type>
Type type_named(rte_flow_conv_op lookup, const std::string& name) {
    for (uintptr_t type = 0; type < 256; ++type) {
        const char* found = nullptr;
        if (rte_flow_conv(lookup, &found, sizeof found, reinterpret_cast<void*>(type), nullptr) >
                0 &&
            name == found) {
            return static_cast<Type>(type);
        }
    }
    throw std::runtime_error("rte_flow has no " + name);
}

const void* rss_settings(const Json& action) {
    const auto key = action.value("key", Bytes());
    const auto queues = action.at("queues").get<std::vector<uint16_t>>();
    rte_flow_action_rss rss{};
    rss.func = action.value("func", RTE_ETH_HASH_FUNCTION_DEFAULT);
    rss.level = action.value("level", 0U);
    rss.types = action.value("types", uint64_t{});
    rss.key_len = key.size();
    rss.key = borrow(key);
    rss.queue_num = queues.size();
    rss.queue = borrow(queues);
    return borrow(&rss, sizeof rss);
}

struct Rule {
    explicit Rule(const Json& rule) {
        attributes.group = rule.value("group", 0U);
        attributes.priority = rule.value("priority", 0U);
        attributes.ingress = rule.value("ingress", 1U);
        attributes.egress = rule.value("egress", 0U);
        attributes.transfer = rule.value("transfer", 0U);
        for (const Json& item : rule.at("pattern")) {
            items.push_back(
                {type_named<rte_flow_item_type>(RTE_FLOW_CONV_OP_ITEM_NAME_PTR, item.at("type")),
                 structure(item, "spec"), structure(item, "last"), structure(item, "mask")});
        }
        for (const Json& action : rule.at("actions")) {
            const auto type = type_named<rte_flow_action_type>(RTE_FLOW_CONV_OP_ACTION_NAME_PTR,
                                                               action.at("type"));
            actions.push_back({type, action.contains("queues") ? rss_settings(action)
                                                               : structure(action, "conf")});
        }
        items.emplace_back();
        actions.emplace_back();
    }

    // Says which item or action the error points at.
    Json refusal(int code, const rte_flow_error& error) const {
        Json refusal{{"errno", code}, {"message", error.message != nullptr ? error.message : ""}};
        for (size_t at = 0; at < items.size(); ++at) {
            if (error.cause == &items[at]) {
                refusal["item"] = at;
            }
        }
        for (size_t at = 0; at < actions.size(); ++at) {
            if (error.cause == &actions[at]) {
                refusal["action"] = at;
            }
        }
        return refusal;
    }

    rte_flow_attr attributes{};
    std::vector<rte_flow_item> items;
    std::vector<rte_flow_action> actions;
};

Json flow_validate(uint16_t port, const Json& request) {
    const Rule rule(request);
    rte_flow_error error{};
    const int result =
        rte_flow_validate(port, &rule.attributes, rule.items.data(), rule.actions.data(), &error);
    return result == 0 ? Json(0) : rule.refusal(-result, error);
}

Json flow_create(uint16_t port, const Json& request) {
    const Rule rule(request);
    rte_flow_error error{};
    const rte_flow* flow =
        rte_flow_create(port, &rule.attributes, rule.items.data(), rule.actions.data(), &error);
    return flow != nullptr ? Json(reinterpret_cast<uintptr_t>(flow))
                           : rule.refusal(rte_errno, error);
}

int flow_destroy(uint16_t port, void* flow) {
    rte_flow_error error{};
    return rte_flow_destroy(port, static_cast<rte_flow*>(flow), &error);
}

Json flow_query(uint16_t port, void* flow, bool reset) {
    const std::array<rte_flow_action, 2> actions{{{RTE_FLOW_ACTION_TYPE_COUNT, nullptr}}};
    rte_flow_query_count count{};
    count.reset = reset;
    rte_flow_error error{};
    const int result =
        rte_flow_query(port, static_cast<rte_flow*>(flow), actions.data(), &count, &error);
    if (result != 0) {
        return {{"errno", -result}, {"message", error.message != nullptr ? error.message : ""}};
    }
    require(count.hits_set != 0 && count.bytes_set != 0, "the query left a count unset");
    return {count.hits, count.bytes};
}

int flow_flush(uint16_t port) {
    rte_flow_error error{};
    return rte_flow_flush(port, &error);
}

int flow_isolate(uint16_t port, bool isolate) {
    rte_flow_error error{};
    return rte_flow_isolate(port, isolate, &error);
}

}  // namespace

Commands flow_commands() {
    return {COMMAND(flow_create),  COMMAND(flow_destroy), COMMAND(flow_flush),
            COMMAND(flow_isolate), COMMAND(flow_query),   COMMAND(flow_validate)};
}

}  // namespace shell
