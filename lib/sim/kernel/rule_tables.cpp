#include "kernel/rule_tables.h"

#include <algorithm>

#include "state.h"

namespace mlxq::sim {
namespace {

constexpr size_t max_table_size = 1U << 16;

}  // namespace

int RuleTables::add(const Rule& rule) {
    Table& table = tables_[rule.level];
    if (table.size == max_table_size) {
        return ENOSPC;
    }
    auto group = std::ranges::find(table.groups, rule.mask, &Group::mask);
    if (group == table.groups.end()) {
        group = table.groups.insert(group, {rule.mask, {}});
    }
    auto [place, is_new] = group->entries.try_emplace(rule.value);
    Entry& entry = place->second;
    if (is_new) {
        entry.tag = rule.tag.value_or(0);
        ++table.size;
    } else if (entry.drops() != (rule.receiver == nullptr) ||
               rule.tag.value_or(entry.tag) != entry.tag) {
        return EEXIST;
    }
    const auto target = std::ranges::find(entry.targets, rule.receiver, &Target::receiver);
    if (target == entry.targets.end()) {
        entry.targets.push_back({rule.receiver, 1});
    } else {
        ++target->rules;
    }
    if (rule.counter != nullptr) {
        entry.counters.push_back(rule.counter);
    }
    note_change();
    return 0;
}

void RuleTables::remove(const Rule& rule) {
    note_change();
    Table& table = tables_.at(rule.level);
    const auto group = std::ranges::find(table.groups, rule.mask, &Group::mask);
    auto& [tag, targets, counters] = group->entries.at(rule.value);
    if (rule.counter != nullptr) {
        counters.erase(std::ranges::find(counters, rule.counter));
    }
    const auto target = std::ranges::find(targets, rule.receiver, &Target::receiver);
    if (--target->rules == 0) {
        targets.erase(target);
    }
    if (!targets.empty()) {
        return;
    }
    group->entries.erase(rule.value);
    if (group->entries.empty()) {
        table.groups.erase(group);
    }
    if (--table.size == 0) {
        tables_.erase(rule.level);
    }
}

const RuleTables::Entry* RuleTables::find(const Fields& frame) const {
    for (const auto& [level, table] : tables_) {
        if (level >= Rule::leftovers &&
            run().interfaces[port_].accepts(frame.mac(match::destination_mac))) {
            break;
        }
        for (const Group& group : table.groups) {
            if (const Entry* entry = group.find(frame)) {
                return entry;
            }
        }
    }
    return nullptr;
}

void RuleTables::steer(const Fields& frame, Verdict& verdict) const {
    const Entry* entry = find(frame);
    if (entry == nullptr) {
        return;
    }
    verdict.counters = entry->counters;
    verdict.dropped = entry->drops();
    if (verdict.dropped) {
        return;
    }
    verdict.tag = entry->tag;
    for (const Target& target : entry->targets) {
        verdict.receivers.push_back(target.receiver);
    }
}

}  // namespace mlxq::sim
