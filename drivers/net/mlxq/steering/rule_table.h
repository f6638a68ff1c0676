#pragma once

#include <list>
#include <map>

#include "targets.h"

namespace mlxq {

struct Delivery {
    Target target;
    uint32_t tag = 0;
    bool drop = false;

    bool operator==(const Delivery&) const = default;
};

// The rules in the card. Given two with equal specs, the card would deliver a copy for each. So
// only the oldest claim on some specs is in force, and the next takes over when it is released.
class RuleTable {
    struct Entry {
        std::list<Delivery> claims;
        Owned<ibv_flow> flow;
    };
    using Entries = std::map<Specs, Entry>;

public:
    struct Claim {
        Entries::iterator entry;
        std::list<Delivery>::iterator delivery;
    };

    explicit RuleTable(uint8_t port) : port_(port) {}

    Claim add(Specs specs, Delivery delivery);

    // Releases all, and only then throws if a successor could not take over.
    void release(std::vector<Claim>& claims);

private:
    void install(const Specs& specs, Entry& entry) const;
    void release(Claim claim);

    uint8_t port_;
    Entries entries_;
};

}  // namespace mlxq
