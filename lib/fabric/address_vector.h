#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "domain.h"

namespace mlxq::fabric {

class Endpoint;

// Copies a card out as an endpoint's name. Returns -FI_ETOOSMALL if only a part fits.
int copy_name(const std::string& card, void* name, size_t* room);

// Numbers business cards from 0, which serves as a map and as a table.
class AddressVector : public Object<AddressVector, fid_av> {
public:
    AddressVector(Domain& domain, void* context);

    Domain& domain() const { return *domain_; }
    // An attached endpoint hears of every address, past and future.
    void attach(Endpoint& endpoint);
    void detach(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }

private:
    struct Entry {
        std::string card;
        unsigned insertions = 0;
    };

    int insert(const void* names, size_t count, fi_addr_t* addresses, uint64_t flags,
               void* context);
    fi_addr_t insert_card(const std::string& card);
    int remove(const fi_addr_t* addresses, size_t count, uint64_t flags);
    int look_up(fi_addr_t address, void* name, size_t* room);
    bool holds(fi_addr_t address) const;

    Use<Domain> domain_;
    std::vector<Entry> entries_;
    std::unordered_map<std::string, fi_addr_t> by_card_;
    std::set<fi_addr_t> removed_;
    std::vector<Endpoint*> endpoints_;
};

}  // namespace mlxq::fabric
