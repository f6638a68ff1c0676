#include "rule_table.h"

namespace mlxq {

void RuleTable::install_oldest(Slots::iterator slot) const {
    if (!slot->second.flow) {
        const auto& [match, priority] = slot->first;
        slot->second.flow = backend_.install({match, priority, slot->second.action_lists.front()});
    }
}

RuleTable::Reference RuleTable::add(Rule rule) {
    const auto slot = slots_.try_emplace({rule.match, rule.priority}).first;
    auto& lists = slot->second.action_lists;
    const Reference reference{slot, lists.insert(lists.end(), std::move(rule.actions))};
    try {
        install_oldest(slot);
    } catch (...) {
        lists.pop_back();
        if (lists.empty()) {
            slots_.erase(slot);
        }
        throw;
    }
    return reference;
}

void RuleTable::reinstall(const std::vector<Reference>& references) const {
    for (const Reference& reference : references) {
        reference.slot->second.flow.reset();
    }
    for (const Reference& reference : references) {
        install_oldest(reference.slot);
    }
}

// If the successor has the same actions, the card's rule stays, and no packet is lost.
void RuleTable::remove(Reference reference) {
    auto& [lists, flow] = reference.slot->second;
    const auto next = std::next(reference.actions);
    if (reference.actions == lists.begin() &&
        (next == lists.end() || *next != *reference.actions)) {
        flow.reset();
    }
    lists.erase(reference.actions);
    if (lists.empty()) {
        slots_.erase(reference.slot);
    } else {
        install_oldest(reference.slot);
    }
}

// The newest goes first, so that none of these is installed only to be removed.
void RuleTable::remove(std::vector<Reference>& references) {
    std::exception_ptr failure;
    for (; !references.empty(); references.pop_back()) {
        try {
            remove(references.back());
        } catch (...) {
            failure = std::current_exception();
        }
    }
    if (failure) {
        std::rethrow_exception(failure);
    }
}

}  // namespace mlxq
