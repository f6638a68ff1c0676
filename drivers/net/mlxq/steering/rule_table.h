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

    // The kernel registers a ConnectX-3 VF's address some time after it is asked to, and until then
    // the PF refuses rules for it. With `is_patient`, such a refusal is not final at once.
    RuleTable(uint8_t port, bool is_patient) : port_(port), is_patient_(is_patient) {}

    Claim add(Specs specs, Delivery delivery);

    // Releases all, and only then throws if a successor could not take over.
    void release(std::vector<Claim>& claims);

private:
    void install(const Specs& specs, Entry& entry) const;
    void release(Claim claim);

    uint8_t port_;
    bool is_patient_;
    Entries entries_;
};

}  // namespace mlxq
