#include "rule_table.h"

#include <utility>

namespace mlxq {

void RuleTable::install(const Specs& specs, Entry& entry) const {
    const Delivery& delivery = entry.claims.front();
    Specs all = specs;
    if (delivery.tag != 0) {
        ibv_flow_spec_action_tag tag{.tag_id = delivery.tag};
        all.append(tag, IBV_FLOW_SPEC_ACTION_TAG);
    }
    if (delivery.drop) {
        ibv_flow_spec_action_drop drop{};
        all.append(drop, IBV_FLOW_SPEC_ACTION_DROP);
    }
    const size_t size = sizeof(ibv_flow_attr) + all.bytes.size();
    std::vector<ibv_flow_attr> request(size / sizeof(ibv_flow_attr) + 1);
    request[0] = {
        .type = all.type,
        .size = static_cast<uint16_t>(size),
        .priority = all.priority,
        .num_of_specs = all.count,
        .port = port_,
    };
    all.bytes.copy(reinterpret_cast<char*>(request.data() + 1), all.bytes.size());
    ibv_flow* flow = nullptr;
    for (unsigned tries = is_patient_ ? 50 : 1;
         (flow = ibv_create_flow(delivery.target.get(), request.data())) == nullptr &&
         errno == EINVAL && --tries != 0;) {
        usleep(10'000);
    }
    entry.flow = own(flow, "add a steering rule");
}

RuleTable::Claim RuleTable::add(Specs specs, Delivery delivery) {
    const auto entry = entries_.try_emplace(std::move(specs)).first;
    std::list<Delivery>& claims = entry->second.claims;
    const Claim claim{entry, claims.insert(claims.end(), std::move(delivery))};
    try {
        if (!entry->second.flow) {
            install(entry->first, entry->second);
        }
    } catch (...) {
        claims.pop_back();
        if (claims.empty()) {
            entries_.erase(entry);
        }
        throw;
    }
    return claim;
}

void RuleTable::release(Claim claim) {
    Entry& entry = claim.entry->second;
    const auto next = std::next(claim.delivery);
    if (claim.delivery == entry.claims.begin() &&
        (next == entry.claims.end() || *next != *claim.delivery)) {
        entry.flow.reset();
    }
    entry.claims.erase(claim.delivery);
    if (entry.claims.empty()) {
        entries_.erase(claim.entry);
    } else if (!entry.flow) {
        install(claim.entry->first, entry);
    }
}

// Newest first, so that no claim of these takes over only to be released.
void RuleTable::release(std::vector<Claim>& claims) {
    std::exception_ptr failure;
    for (; !claims.empty(); claims.pop_back()) {
        try {
            release(claims.back());
        } catch (...) {
            failure = std::current_exception();
        }
    }
    if (failure) {
        std::rethrow_exception(failure);
    }
}

}  // namespace mlxq
