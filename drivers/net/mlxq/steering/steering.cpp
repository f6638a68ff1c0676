#include "steering.h"

#include <algorithm>
#include <bit>

namespace mlxq {
namespace {

constexpr Mac broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

std::set<Mac> addresses_of(const Filters& filters) {
    std::set<Mac> addresses(filters.multicast.begin(), filters.multicast.end());
    for (const auto& [index, address] : filters.addresses) {
        addresses.insert(address);
    }
    return addresses;
}

// No two of them match one packet at the same priority. The special rules of a ConnectX-3 take
// only what the kernel's rules leave, so there the port's addresses always have their own.
std::vector<Match> matches_of(const Filters& filters, bool is_mlx4) {
    std::vector<Match> matches;
    if (filters.promiscuous) {
        matches.emplace_back();
    }
    const bool all_multicast = filters.all_multicast || filters.promiscuous;
    if (is_mlx4 ? filters.all_multicast : all_multicast && !filters.promiscuous) {
        matches.push_back(Match::multicast());
    }
    std::set<Mac> addresses = addresses_of(filters);
    addresses.insert(broadcast);
    for (const Mac& address : addresses) {
        const Match match = Match::destination(address);
        if (is_mlx4 || !(match.is_multicast_only() ? all_multicast : filters.promiscuous)) {
            matches.push_back(match);
        }
    }
    return matches;
}

}  // namespace

Steering::Steering(Device& device, const Netdev& netdev, const Mac& own_address)
    : device_(device),
      own_address_(own_address),
      vport_(netdev),
      filters_{.addresses = {{0, own_address}}} {}

void Steering::claim(const FlowRule& rule, Claims& claims) {
    const Family family = device_.can().family;
    const unsigned priority = family == Family::mlx4 ? rule.priority : rule.priority * ranks;
    const size_t needed = rule.spread ? std::ranges::max(rule.spread->queues) + 1 : 1;
    if (needed > targets_->queue_count()) {
        throw Error(EINVAL, "a flow rule needs %zu Rx queues, and the port has %zu; destroy it",
                    needed, targets_->queue_count());
    }
    for (const auto& [match, fields, rank] :
         split_by_hash(rule.match, rule.spread ? rule.spread->types : 0, family)) {
        Delivery delivery = rule.spread
                                ? Delivery{targets_->spreading(*rule.spread, fields), rule.tag}
                                : Delivery{targets_->dropping(), 0, family == Family::mlx5};
        claims.reserve(std::bit_ceil(claims.size() + 1));  // So that no claim goes unrecorded.
        claims.push_back(
            table_->add(specs_of(match, family, priority + rank), std::move(delivery)));
    }
}

void Steering::admit_to_vport() {
    if (!device_.can().is_vf || device_.devargs().vf_nl_en == 0) {
        return;
    }
    std::set<Mac> addresses = addresses_of(filters_);
    addresses.erase(own_address_);
    addresses.erase(broadcast);
    const bool has_modes = !filters_.isolated;
    vport_.admit(addresses, has_modes && filters_.promiscuous, has_modes && filters_.all_multicast);
}

void Steering::claim_filters(unsigned priority, bool only_if_tried_in_order, Claims& claims) {
    if (filters_.isolated || targets_->queue_count() == 0) {
        return;
    }
    for (const Match& match : matches_of(filters_, device_.can().is_mlx4())) {
        if (!only_if_tried_in_order || !goes_last(match)) {
            claim({match, priority, filters_.rss}, claims);
        }
    }
}

// New rules come before the old go, so what both admit is not lost meanwhile. But a rule whose RSS
// changes must go before its successor comes, or the card would deliver two copies. On mlx5, the
// rule for packets that are not hashed catches what falls through. A ConnectX-3 has no such rule,
// so it gets stand-ins one priority higher, if no flow rule is there.
void Steering::apply_filters(bool changes_rss) {
    admit_to_vport();
    if (!table_) {
        return;
    }
    const unsigned priority = flow_priorities(device_.can().family);
    Claims stand_ins;
    Claims claims;
    try {
        if (changes_rss && device_.can().is_mlx4() && !overtaking_.contains(priority - 1)) {
            claim_filters(priority - 1, true, stand_ins);
        }
        claim_filters(priority, false, claims);
        std::swap(claims, filter_claims_);
        table_->release(claims);
    } catch (...) {
        guarded("undoing a change of filters", [&] { table_->release(claims); });
        table_->release(stand_ins);
        throw;
    }
    table_->release(stand_ins);
}

void Steering::set_filters(Filters filters) {
    if (is_mlx4_vf() && (filters.promiscuous || filters.all_multicast)) {
        throw Error(ENOTSUP,
                    "a ConnectX-3 VF has no promiscuous or all-multicast mode; add each address");
    }
    std::swap(filters, filters_);
    try {
        apply_filters(filters.rss != filters_.rss);
    } catch (...) {
        filters_ = std::move(filters);
        guarded("restoring the filters", [&] { apply_filters(); });
        throw;
    }
}

void Steering::attach(std::vector<ibv_wq*> queues, bool parse_tunnels) {
    targets_.emplace(device_, std::move(queues), parse_tunnels);
}

void Steering::install() {
    table_.emplace(device_.port(), is_mlx4_vf());
    for (Flow& flow : flows_) {
        claim(flow.rule, flow.claims);
    }
    apply_filters();
}

void Steering::remove_rules() {
    filter_claims_.clear();
    for (Flow& flow : flows_) {
        flow.claims.clear();
    }
    table_.reset();
}

// Whatever its priority.
bool Steering::goes_last(const Match& match) const {
    const Capabilities& can = device_.can();
    if (!can.is_mlx4()) {
        return match.is_multicast_only();
    }
    return match.destination_mask() != broadcast ||
           ((can.is_vf || can.has_vfs) && match.is_multicast_only() &&
            match.outer.network == Network::any);
}

void Steering::count_priority(const FlowRule& rule, int change) {
    if (device_.can().is_mlx4() || !rule.match.is_unicast_only()) {
        auto& counts = goes_last(rule.match) ? tried_last_ : overtaking_;
        if ((counts[rule.priority] += change) == 0) {
            counts.erase(rule.priority);
        }
    }
}

// The PF lets a VF have rules only for multicast, and for addresses that the VF has registered.
void Steering::check(const FlowRule& rule, const rte_flow_item* pattern) const {
    const Mac destination = load<Mac>(rule.match.outer.ethernet.value.dst_mac);
    if (is_mlx4_vf() && (rule.match.destination_mask() != broadcast ||
                         !(rule.match.is_multicast_only() || destination == own_address_ ||
                           addresses_of(filters_).contains(destination)))) {
        throw FlowRefusal{
            ENOTSUP, RTE_FLOW_ERROR_TYPE_ITEM, pattern,
            "a ConnectX-3 VF needs a multicast destination MAC, or one of the port's"};
    }
    check_order(rule, pattern);
}

void Steering::check_order(const FlowRule& rule, const rte_flow_item* pattern) const {
    const bool is_mlx4 = device_.can().is_mlx4();
    bool honoured = true;
    if (goes_last(rule.match)) {
        honoured = filters_.isolated && tried_last_.size() == tried_last_.count(rule.priority) &&
                   overtaking_.upper_bound(rule.priority) == overtaking_.end();
    } else if (is_mlx4 || !rule.match.is_unicast_only()) {
        honoured = tried_last_.empty() || tried_last_.begin()->first >= rule.priority;
    }
    if (!honoured) {
        throw FlowRefusal{ENOTSUP, RTE_FLOW_ERROR_TYPE_ITEM, pattern,
                          is_mlx4
                              ? "a ConnectX-3 tries last a rule with no destination MAC or, with "
                                "SR-IOV, with just a multicast one; it needs isolated mode and the "
                                "lowest priority in use"
                              : "the card tries rules for a multicast MAC last, so they need "
                                "isolated mode and the lowest priority in use"};
    }
}

rte_flow* Steering::create(FlowRule rule) {
    const auto flow = flows_.insert(flows_.end(), {std::move(rule)});
    auto* handle = reinterpret_cast<rte_flow*>(&*flow);
    try {
        handles_.emplace(handle, flow);
        count_priority(flow->rule, 1);
        marking_rules_ += flow->rule.tag != 0 ? 1 : 0;
    } catch (...) {
        handles_.erase(handle);
        flows_.erase(flow);
        throw;
    }
    try {
        if (table_) {
            claim(flow->rule, flow->claims);
        }
    } catch (...) {
        destroy(handle);
        throw;
    }
    return handle;
}

bool Steering::destroy(rte_flow* handle) {
    const auto found = handles_.extract(handle);
    if (!found) {
        return false;
    }
    Flow flow = std::move(*found.mapped());
    flows_.erase(found.mapped());
    count_priority(flow.rule, -1);
    marking_rules_ -= flow.rule.tag != 0 ? 1 : 0;
    if (table_) {
        guarded("putting the next equal rule in force", [&] { table_->release(flow.claims); });
    }
    return true;
}

void Steering::flush() {
    while (!flows_.empty()) {
        destroy(reinterpret_cast<rte_flow*>(&flows_.back()));
    }
}

}  // namespace mlxq
