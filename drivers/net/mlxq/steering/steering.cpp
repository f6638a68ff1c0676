#include "steering.h"

namespace mlxq {
namespace {

std::set<Mac> addresses_of(const Filters& filters) {
    std::set<Mac> addresses(filters.multicast.begin(), filters.multicast.end());
    for (const auto& [index, address] : filters.addresses) {
        addresses.insert(address);
    }
    return addresses;
}

// No two of these match one packet at the same priority. Where the rules of the receive modes take
// only what the kernel's rules leave, the port's addresses always need rules of their own.
// As with net/mlx5, IPv6's groups always get in if the card can mask an address, because neighbour
// discovery needs them.
std::vector<Masked<Mac>> destinations_of(const Filters& filters, const Capabilities& caps) {
    constexpr Masked<Mac> ipv6_groups{{0x33, 0x33}, {0xff, 0xff}};
    const bool modes_yield = caps.modes_yield_to_kernel;
    std::vector<Masked<Mac>> destinations;
    if (filters.promiscuous) {
        destinations.emplace_back();
    }
    if (filters.all_multicast && (modes_yield || !filters.promiscuous)) {
        destinations.push_back(any_multicast);
    }
    std::set<Mac> addresses = addresses_of(filters);
    addresses.insert(broadcast);
    if (caps.masks_addresses && destinations.empty()) {
        destinations.push_back(ipv6_groups);
        std::erase_if(addresses,
                      [](const Mac& each) { return each[0] == 0x33 && each[1] == 0x33; });
    }
    for (const Mac& address : addresses) {
        const bool is_multicast = (address[0] & RTE_ETHER_GROUP_ADDR) != 0;
        if (modes_yield || !(filters.promiscuous || (is_multicast && filters.all_multicast))) {
            destinations.push_back({address, broadcast});
        }
    }
    return destinations;
}

}  // namespace

Steering::Steering(Backend& backend, const Netdev& netdev, const Mac& own_address)
    : backend_(backend),
      own_address_(own_address),
      vport_(netdev),
      filters_{.addresses = {{0, own_address}}} {}

void Steering::add(const Rule& rule, References& added) {
    for (Rule& hardware_rule : backend_.expand(rule)) {
        added.reserve(std::bit_ceil(added.size() + 1));  // So that no rule can go unrecorded.
        added.push_back(table_->add(std::move(hardware_rule)));
    }
}

void Steering::admit_to_vport() {
    if (!backend_.capabilities().is_vf || backend_.devargs().vf_nl_en == 0) {
        return;
    }
    std::set<Mac> addresses = addresses_of(filters_);
    addresses.erase(own_address_);
    addresses.erase(broadcast);
    const bool has_modes = !filters_.isolated;
    vport_.admit(addresses, has_modes && filters_.promiscuous, has_modes && filters_.all_multicast);
}

void Steering::add_filters(unsigned priority, bool only_if_tried_in_order, References& added) {
    if (filters_.isolated || backend_.rq_count() == 0) {
        return;
    }
    for (const Masked<Mac>& destination : destinations_of(filters_, backend_.capabilities())) {
        const Match match{.outer = {destination}};
        if (!destination.is_used() && shares_last_table()) {
            // One rule for all frames would come before the multicast table.
            add({{.outer = {{{}, any_multicast.mask}}}, priority, {filters_.rss}}, added);
            add({{.outer = {any_multicast}}, priority, {filters_.rss}}, added);
        } else if (!only_if_tried_in_order || backend_.order_of(match) != RuleOrder::last) {
            add({match, priority, {filters_.rss}}, added);
        }
    }
}

// Among mlx5's filters for multicast, age decides and priority does not. A change of RSS
// replaces only some, which would leave the rule for unhashed packets ahead of those that hash.
// All must go at once, because the kernel keeps a mask's place while any rule has that mask.
void Steering::restore_order() {
    References last;
    std::ranges::copy_if(filter_rules_, std::back_inserter(last),
                         [](const auto& rule) { return rule.match().is_multicast_only(); });
    table_->reinstall(last);
}

// mlx5's multicast table has no priorities, and a new mask takes the first free place in it. So for
// its flow rules to come before the filters, it is emptied, and they go in first. Stand-ins, below
// every other priority, meanwhile take the filters' multicast to the first queue.
void Steering::refill_last_table(References& stand_ins) {
    const Capabilities& caps = backend_.capabilities();
    const RssConfig unhashed{.queues = {filters_.rss.queues.front()}};
    for (const Masked<Mac>& destination : destinations_of(filters_, caps)) {
        const Match match{.outer = {destination.is_used() ? destination : any_multicast}};
        if (match.is_multicast_only()) {
            add({match, caps.flow_priorities + 1, {unhashed}}, stand_ins);
        }
    }
    const auto multicast =
        std::stable_partition(filter_rules_.begin(), filter_rules_.end(),
                              [](const auto& rule) { return !rule.match().is_multicast_only(); });
    References removed(multicast, filter_rules_.end());
    filter_rules_.erase(multicast, filter_rules_.end());
    table_->remove(removed);
    order_last_flows(/*even_if_alike=*/true);
}

// Flows share masks, so one flow's rule for unhashed packets may have got its place before another
// flow's more specific rules. Flows that expand alike are left alone, as reinstalling loses frames.
void Steering::order_last_flows(bool even_if_alike) {
    References last;
    std::set<std::set<unsigned>> expansions;
    for (const auto& [handle, flow] : flows_) {
        if (backend_.order_of(flow.rule.match) == RuleOrder::last && !flow.hardware_rules.empty()) {
            std::set<unsigned> priorities;
            for (const RuleTable::Reference& rule : flow.hardware_rules) {
                priorities.insert(last.emplace_back(rule).priority());
            }
            expansions.insert(std::move(priorities));
        }
    }
    if (even_if_alike || expansions.size() > 1) {
        std::ranges::stable_sort(last, {}, &RuleTable::Reference::priority);
        table_->reinstall(last);
    }
}

// New rules come before the old go, so what both admit is not lost meanwhile. But a rule whose RSS
// changes must go before its successor comes, or the card would deliver two copies. The rule for
// packets that are not hashed catches what falls through then. A card that has no such rule gets
// stand-ins one priority higher, if no flow rule is there.
void Steering::apply_filters(bool changes_rss) {
    admit_to_vport();
    if (!table_) {
        return;
    }
    const Capabilities& caps = backend_.capabilities();
    const unsigned priority = caps.flow_priorities;  // This is below every flow rule's.
    References stand_ins;
    References rules;
    try {
        if (changes_rss && !caps.has_rule_for_unhashed && !tried_in_order_.contains(priority - 1)) {
            add_filters(priority - 1, true, stand_ins);
        }
        if (shares_last_table()) {
            refill_last_table(stand_ins);
        }
        add_filters(priority, false, rules);
        std::swap(rules, filter_rules_);
        table_->remove(rules);
        if (changes_rss && caps.has_rule_for_unhashed) {
            restore_order();
        }
    } catch (...) {
        guarded("undoing a change of filters", [&] { table_->remove(rules); });
        table_->remove(stand_ins);
        throw;
    }
    table_->remove(stand_ins);
}

void Steering::set_filters(Filters filters) {
    if (!backend_.capabilities().has_receive_modes &&
        (filters.promiscuous || filters.all_multicast)) {
        throw Error(ENOTSUP, "this VF has no promiscuous or all-multicast mode; add each address");
    }
    std::swap(filters, filters_);
    const bool changes_rss = filters.rss != filters_.rss;
    try {
        apply_filters(changes_rss);
    } catch (...) {
        filters_ = std::move(filters);
        guarded("restoring the filters", [&] { apply_filters(changes_rss); });
        throw;
    }
}

// net/mlx5 forgets every rule at a stop, so programs lower the number of queues without a flush.
void Steering::install() {
    table_.emplace(backend_);
    size_t left_out = 0;
    for (auto& [handle, flow] : flows_) {
        if (flow.rule.rx_queues_needed() <= backend_.rq_count()) {
            add(flow.rule, flow.hardware_rules);
        } else {
            ++left_out;
        }
    }
    if (left_out != 0) {
        log(RTE_LOG_WARNING,
            "the port now has %zu Rx queues, so flow rules that name others (%zu) have no effect",
            backend_.rq_count(), left_out);
    }
    if (filters_.isolated && filters_can_go_last()) {
        order_last_flows(/*even_if_alike=*/false);
    }
    apply_filters();
}

void Steering::remove_rules() {
    filter_rules_.clear();
    for (auto& [handle, flow] : flows_) {
        flow.hardware_rules.clear();
    }
    table_.reset();
}

void Steering::count_rule(const Rule& rule, int change) {
    if (const RuleOrder order = backend_.order_of(rule.match); order != RuleOrder::apart) {
        auto& counts = order == RuleOrder::last ? tried_last_ : tried_in_order_;
        if ((counts[rule.priority] += change) == 0) {
            counts.erase(rule.priority);
        }
    }
    marking_rules_ += rule.find<Mark>() != nullptr ? change : 0;
}

// A rule that the card tries last keeps its meaning only if that is where its priority puts it.
void Steering::check(const Rule& rule) const {
    const Mac& destination = rule.match.outer.destination.value;
    const bool is_for_vf_address =
        backend_.capabilities().is_vf &&
        (destination == own_address_ || addresses_of(filters_).contains(destination));
    backend_.check_rule(rule, is_for_vf_address);
    bool honoured = true;
    if (const RuleOrder order = backend_.order_of(rule.match); order == RuleOrder::last) {
        honoured = (filters_.isolated || filters_can_go_last()) &&
                   tried_last_.size() == tried_last_.count(rule.priority) &&
                   tried_in_order_.upper_bound(rule.priority) == tried_in_order_.end();
    } else if (order == RuleOrder::by_priority) {
        honoured = tried_last_.empty() || tried_last_.begin()->first >= rule.priority;
    }
    if (!honoured) {
        throw FlowRefusal{ENOTSUP, RTE_FLOW_ERROR_TYPE_ITEM, nullptr,
                          backend_.which_rules_go_last()};
    }
}

// Handles are never used again, on any port, so a stale one cannot destroy another rule.
rte_flow* Steering::create(Rule rule) {
    static std::atomic<uintptr_t> last_handle = 0;
    auto* handle = reinterpret_cast<rte_flow*>(last_handle += alignof(max_align_t));
    Flow& flow = flows_[handle] = {std::move(rule)};
    try {
        count_rule(flow.rule, 1);
    } catch (...) {
        flows_.erase(handle);
        throw;
    }
    bool has_reordered = false;
    const auto reorder = [&](bool even_if_alike) {
        filters_.isolated ? order_last_flows(even_if_alike) : apply_filters();
    };
    try {
        if (table_) {
            add(flow.rule, flow.hardware_rules);
        }
        if (table_ && filters_can_go_last() &&
            backend_.order_of(flow.rule.match) == RuleOrder::last) {
            has_reordered = true;
            reorder(false);
        }
    } catch (...) {
        destroy(handle);
        if (has_reordered) {
            guarded("restoring the other rules", [&] { reorder(true); });
        }
        throw;
    }
    return handle;
}

bool Steering::destroy(rte_flow* handle) {
    const auto found = flows_.extract(handle);
    if (!found) {
        return false;
    }
    count_rule(found.mapped().rule, -1);
    if (table_) {
        guarded("putting the next equal rule in force",
                [&] { table_->remove(found.mapped().hardware_rules); });
    }
    return true;
}

const Rule* Steering::find(rte_flow* handle) const {
    const auto found = flows_.find(handle);
    return found != flows_.end() ? &found->second.rule : nullptr;
}

void Steering::flush() {
    while (!flows_.empty()) {
        destroy(flows_.rbegin()->first);
    }
}

}  // namespace mlxq
