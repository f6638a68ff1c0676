#pragma once

#include "device/vport.h"
#include "rule_table.h"

namespace mlxq {

// What the application has asked to receive, other than by rte_flow.
struct Filters {
    std::map<uint32_t, Mac> addresses;  // By ethdev's index.
    std::vector<Mac> multicast;
    bool promiscuous = false;
    bool all_multicast = false;
    bool isolated = false;
    RssConfig rss;
};

// Derives the card's rules from the filters and the rte_flow rules. Both outlast a stop.
class Steering {
public:
    Steering(Backend& backend, const Netdev& netdev, const Mac& own_address);

    const Filters& filters() const { return filters_; }

    // If this throws, the old filters are in force.
    void set_filters(Filters filters);

    // These put all the rules into the card at a start, and take them out at a stop.
    void install();
    void remove_rules();

    // Throws a FlowRefusal, with no cause, if the card would refuse the rule here or misplace it.
    void check(const Rule& rule) const;

    rte_flow* create(Rule rule);
    bool destroy(rte_flow* handle);
    void flush();
    const Rule* find(rte_flow* handle) const;
    bool needs_isolation() const { return !tried_last_.empty() && !filters_can_go_last(); }
    bool marks_packets() const { return marking_rules_ != 0; }

private:
    using References = std::vector<RuleTable::Reference>;

    struct Flow {
        Rule rule;
        References hardware_rules;
    };

    void add(const Rule& rule, References& added);
    void add_filters(unsigned priority, bool only_if_tried_in_order, References& added);
    void apply_filters(bool changes_rss = false);
    void restore_order();
    // Whether the filters can get behind the rules that the card tries last.
    bool filters_can_go_last() const { return backend_.capabilities().masks_addresses; }
    bool shares_last_table() const { return !tried_last_.empty() && !filters_.isolated; }
    void refill_last_table(References& stand_ins);
    void order_last_flows(bool even_if_alike);
    void admit_to_vport();
    void count_rule(const Rule& rule, int change);

    Backend& backend_;
    Mac own_address_;
    Vport vport_;
    Filters filters_;

    std::optional<RuleTable> table_;  // It exists while the port runs.
    References filter_rules_;

    std::map<rte_flow*, Flow> flows_;  // A handle is a serial number, so the oldest comes first.

    // For each priority: how many rules the card tries last, and how many others could take packets
    // from those.
    std::map<unsigned, size_t> tried_last_;
    std::map<unsigned, size_t> tried_in_order_;
    size_t marking_rules_ = 0;
};

}  // namespace mlxq
