#include "address_vector.h"

#include "endpoint.h"

namespace mlxq::fabric {

AddressVector::AddressVector(Domain& domain, void* context)
    : Object(FI_CLASS_AV, context), domain_(domain) {
    static fi_ops_av operations{.size = sizeof operations,
                                .insert = call<&AddressVector::insert>,
                                .insertsvc = unsupported,
                                .insertsym = unsupported,
                                .remove = call<&AddressVector::remove>,
                                .lookup = call<&AddressVector::look_up>,
                                .straddr = print,
                                .av_set = unsupported};
    ops = &operations;
}

const char* AddressVector::print(fid_av* vector, const void* name, char* text, size_t* room) {
    const std::string whole = of(vector).domain_->names().as_text(name);
    *room = std::snprintf(text, *room, "%s", whole.c_str()) + 1;
    return text;
}

fi_addr_t AddressVector::address_of(const std::string& name) const {
    const auto known = by_name_.find(name);
    return known != by_name_.end() ? known->second : FI_ADDR_NOTAVAIL;
}

const std::string* AddressVector::name_at(fi_addr_t address) const {
    const bool is_held = address < entries_.size() && entries_[address].insertions != 0;
    return is_held ? &entries_[address].name : nullptr;
}

void AddressVector::attach(Endpoint& endpoint) {
    for (const auto& [name, address] : by_name_) {
        endpoint.add_peer(address, name);
    }
    endpoints_.push_back(&endpoint);
}

int AddressVector::insert(const void* names, size_t count, fi_addr_t* addresses, uint64_t flags,
                          void* context) {
    if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) {
        return -FI_EBADFLAGS;
    }
    const auto lock = domain_->lock();
    const Names& format = domain_->names();
    int inserted = 0;
    for (size_t index = 0; index < count; ++index) {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        int error = 0;
        try {
            address =
                insert_name(format.read(static_cast<const char*>(names) + index * format.size()));
            ++inserted;
        } catch (const msg::Error&) {
            error = -report_exception();
        }
        if (addresses != nullptr) {
            addresses[index] = address;
        }
        if ((flags & FI_SYNC_ERR) != 0) {
            static_cast<int*>(context)[index] = error;
        }
    }
    return inserted;
}

fi_addr_t AddressVector::insert_name(const std::string& name) {
    if (const auto known = by_name_.find(name); known != by_name_.end()) {
        ++entries_[known->second].insertions;
        return known->second;
    }
    const fi_addr_t address = removed_.empty() ? entries_.size() : *removed_.begin();
    for (Endpoint* endpoint : endpoints_) {
        endpoint->add_peer(address, name);
    }
    if (removed_.erase(address) == 0) {
        entries_.emplace_back();
    }
    entries_[address] = {name, 1};
    by_name_[name] = address;
    return address;
}

int AddressVector::remove(const fi_addr_t* addresses, size_t count, uint64_t flags) {
    if (flags != 0) {
        return -FI_EBADFLAGS;
    }
    const auto lock = domain_->lock();
    for (const fi_addr_t address : std::span(addresses, count)) {
        if (name_at(address) == nullptr) {
            return -FI_EINVAL;
        }
        if (--entries_[address].insertions != 0) {
            continue;
        }
        by_name_.erase(entries_[address].name);
        removed_.insert(address);
        for (Endpoint* endpoint : endpoints_) {
            endpoint->remove_peer(address);
        }
    }
    return 0;
}

// Unlike fi_getname, this is no error when the name is cut short.
int AddressVector::look_up(fi_addr_t address, void* name, size_t* room) {
    const auto lock = domain_->lock();
    if (name_at(address) == nullptr) {
        return -FI_EINVAL;
    }
    domain_->names().write(entries_[address].name, name, room);
    return 0;
}

}  // namespace mlxq::fabric
