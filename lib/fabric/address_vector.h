#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "domain.h"

namespace mlxq::fabric {

class Endpoint;

// Numbers names from 0, which satisfies both FI_AV_MAP and FI_AV_TABLE.
class AddressVector : public Object<AddressVector, fid_av> {
public:
    AddressVector(Domain& domain, void* context);

    Domain& domain() const { return *domain_; }
    // An attached endpoint hears of every address, past and future.
    void attach(Endpoint& endpoint);
    void detach(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }
    fi_addr_t address_of(const std::string& name) const;
    // Null if there is no such address.
    const std::string* name_at(fi_addr_t address) const;

private:
    struct Entry {
        std::string name;
        unsigned insertions = 0;
    };

    int insert(const void* names, size_t count, fi_addr_t* addresses, uint64_t flags,
               void* context);
    fi_addr_t insert_name(const std::string& name);
    int remove(const fi_addr_t* addresses, size_t count, uint64_t flags);
    int look_up(fi_addr_t address, void* name, size_t* room);
    static const char* print(fid_av* vector, const void* name, char* text, size_t* room);

    Use<Domain> domain_;
    std::vector<Entry> entries_;
    std::unordered_map<std::string, fi_addr_t> by_name_;
    std::set<fi_addr_t> removed_;
    std::vector<Endpoint*> endpoints_;
};

}  // namespace mlxq::fabric
