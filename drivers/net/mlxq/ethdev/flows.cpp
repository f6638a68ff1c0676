// The entry points for rte_flow.
#include <rte_string_fns.h>

#include "operations.h"
#include "port.h"
#include "steering/flow_rule.h"

namespace mlxq {
namespace {

// Reports what `work` throws through `error`, as rte_flow does, and not in the log.
template <typename Work>
int reporting(rte_flow_error* error, Work work) noexcept {
    static thread_local char message[400];
    try {
        work();
        return 0;
    } catch (const FlowRefusal& refusal) {
        return rte_flow_error_set(error, refusal.code, refusal.type, refusal.cause,
                                  refusal.message);
    } catch (const std::exception& failure) {
        const auto* known = dynamic_cast<const Error*>(&failure);
        rte_strlcpy(message, failure.what(), sizeof message);
        return rte_flow_error_set(error, known != nullptr ? known->code() : ENOMEM,
                                  RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr, message);
    }
}

FlowRefusal no_such_rule(const rte_flow* handle) {
    return {ENOENT, RTE_FLOW_ERROR_TYPE_HANDLE, handle, "the port has no such rule"};
}

Rule parse(const rte_eth_dev& dev, const rte_flow_attr* attributes, const rte_flow_item* pattern,
           const rte_flow_action* actions) {
    if (attributes == nullptr || pattern == nullptr || actions == nullptr) {
        throw Error(EINVAL, "a rule needs attributes, a pattern and actions");
    }
    const Steering& steering = Port::of(dev).steering();
    Rule rule = parse_rule(*attributes, pattern, actions, Port::of(dev).backend(),
                           dev.data->nb_rx_queues, steering.filters().rss.key);
    try {
        steering.check(rule);
    } catch (FlowRefusal& refusal) {
        refusal.cause = refusal.type == RTE_FLOW_ERROR_TYPE_ITEM ? static_cast<const void*>(pattern)
                                                                 : attributes;
        throw;
    }
    return rule;
}

int validate(rte_eth_dev* dev, const rte_flow_attr* attributes, const rte_flow_item* pattern,
             const rte_flow_action* actions, rte_flow_error* error) {
    return reporting(error, [&] { parse(*dev, attributes, pattern, actions); });
}

rte_flow* create(rte_eth_dev* dev, const rte_flow_attr* attributes, const rte_flow_item* pattern,
                 const rte_flow_action* actions, rte_flow_error* error) {
    Port& port = Port::of(*dev);
    rte_flow* handle = nullptr;
    reporting(error, [&] {
        Rule rule = parse(*dev, attributes, pattern, actions);
        if (rule.find<Mark>() != nullptr) {
            port.update_slow_offloads(true);  // Before the first marked packet can come.
        }
        handle = port.steering().create(std::move(rule));
    });
    port.update_slow_offloads();
    return handle;
}

int destroy(rte_eth_dev* dev, rte_flow* handle, rte_flow_error* error) {
    return reporting(error, [&] {
        if (!Port::of(*dev).steering().destroy(handle)) {
            throw no_such_rule(handle);
        }
        Port::of(*dev).update_slow_offloads();
    });
}

int flush(rte_eth_dev* dev, rte_flow_error* error) {
    return reporting(error, [&] {
        Port::of(*dev).steering().flush();
        Port::of(*dev).update_slow_offloads();
    });
}

int query(rte_eth_dev* dev, rte_flow* handle, const rte_flow_action* action, void* answer,
          rte_flow_error* error) {
    return reporting(error, [&] {
        const Rule* rule = Port::of(*dev).steering().find(handle);
        if (rule == nullptr) {
            throw no_such_rule(handle);
        }
        if (action == nullptr || answer == nullptr) {
            throw Error(EINVAL, "a query needs an action, and a place for the answer");
        }
        while (action->type == RTE_FLOW_ACTION_TYPE_VOID) {
            ++action;
        }
        if (action->type != RTE_FLOW_ACTION_TYPE_COUNT) {
            throw FlowRefusal{ENOTSUP, RTE_FLOW_ERROR_TYPE_ACTION, action,
                              "only the count action can be queried"};
        }
        const SharedCounter* counter = rule->find<SharedCounter>();
        if (counter == nullptr) {
            throw Error(EINVAL, "the rule has no count action");
        }
        auto& count = *static_cast<rte_flow_query_count*>(answer);
        const FlowCounts counts = (*counter)->read(count.reset != 0);
        count.hits_set = count.bytes_set = 1;
        count.hits = counts.packets;
        count.bytes = counts.bytes;
    });
}

int isolate(rte_eth_dev* dev, int on, rte_flow_error* error) {
    return reporting(error, [&] {
        Port& port = Port::of(*dev);
        if (on == 0 && port.steering().needs_isolation()) {
            throw Error(EBUSY, "some rules work only in isolated mode; destroy them first");
        }
        port.change_filters([&](Filters& filters) { filters.isolated = on != 0; });
    });
}

constexpr rte_flow_ops flow_operations{
    .validate = validate,
    .create = create,
    .destroy = destroy,
    .flush = flush,
    .query = query,
    .isolate = isolate,
};

}  // namespace

void add_flows(eth_dev_ops& operations) {
    operations.flow_ops_get = [](rte_eth_dev*, const rte_flow_ops** answer) {
        *answer = &flow_operations;
        return 0;
    };
}

}  // namespace mlxq
