#pragma once

#include <list>

#include "backend/backend.h"

namespace mlxq {

// The hardware rules in the card. Given two with the same match and priority, the card would
// deliver a copy of the packet for each. So only the oldest is installed, and the next takes over
// when it goes.
class RuleTable {
    struct Slot {
        std::list<std::vector<Action>> action_lists;  // One for each rule, oldest first.
        HardwareRule flow;
    };
    using Slots = std::map<std::pair<Match, unsigned>, Slot>;

public:
    struct Reference {
        Slots::iterator slot;
        std::list<std::vector<Action>>::iterator actions;

        const Match& match() const { return slot->first.first; }
        unsigned priority() const { return slot->first.second; }
    };

    explicit RuleTable(const Backend& backend) : backend_(backend) {}

    Reference add(Rule rule);

    // Removes all, and only then throws if a successor could not take over.
    void remove(std::vector<Reference>& references);

    // Takes all these out of the card, and then puts them back in this order.
    void reinstall(const std::vector<Reference>& references) const;

private:
    void install_oldest(Slots::iterator slot) const;
    void remove(Reference reference);

    const Backend& backend_;
    Slots slots_;
};

}  // namespace mlxq
