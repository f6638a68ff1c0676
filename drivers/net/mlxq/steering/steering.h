#pragma once

#include <list>
#include <unordered_map>

#include "flow_rule.h"
#include "rule_table.h"

namespace mlxq {

// What the application has asked to receive, other than by rte_flow.
struct Filters {
    std::map<uint32_t, Mac> addresses;  // By ethdev's index.
    std::vector<Mac> multicast;
    bool promiscuous = false;
    bool all_multicast = false;
    bool isolated = false;
    Spread rss;
};

// Derives the card's rules from the filters and the rte_flow rules. Both outlast a stop.
class Steering {
public:
    Steering(Device& device, const Netdev& netdev, const Mac& own_address);

    const Filters& filters() const { return filters_; }

    // If this throws, the old filters are in force.
    void set_filters(Filters filters);

    // Starting takes two steps, as queues must have buffers before rules and, on a ConnectX-3,
    // targets before buffers.
    void attach(std::vector<ibv_wq*> queues, bool parse_tunnels);
    void install();
    void remove_rules();
    void detach() { targets_.reset(); }

    // Throws a FlowRefusal if the card would refuse the rule here, or not give it its priority.
    void check(const FlowRule& rule, const rte_flow_item* pattern) const;

    rte_flow* create(FlowRule rule);
    bool destroy(rte_flow* handle);
    void flush();
    bool needs_isolation() const { return !tried_last_.empty(); }
    bool marks_packets() const { return marking_rules_ != 0; }

private:
    using Claims = std::vector<RuleTable::Claim>;

    struct Flow {
        FlowRule rule;
        Claims claims;
    };

    void claim(const FlowRule& rule, Claims& claims);
    void apply_filters(bool changes_rss = false);
    void claim_filters(unsigned priority, bool only_if_tried_in_order, Claims& claims);
    void admit_to_vport();
    void count_priority(const FlowRule& rule, int change);
    void check_order(const FlowRule& rule, const rte_flow_item* pattern) const;
    bool is_mlx4_vf() const { return device_.can().is_mlx4() && device_.can().is_vf; }
    bool goes_last(const Match& match) const;

    Device& device_;
    Mac own_address_;
    Vport vport_;
    Filters filters_;

    std::optional<Targets> targets_;
    std::optional<RuleTable> table_;
    Claims filter_claims_;

    std::list<Flow> flows_;  // Oldest first.
    std::unordered_map<rte_flow*, std::list<Flow>::iterator> handles_;

    // How many rules of each priority the card tries last, and how many could take their packets.
    std::map<unsigned, size_t> tried_last_;
    std::map<unsigned, size_t> overtaking_;
    size_t marking_rules_ = 0;
};

}  // namespace mlxq
