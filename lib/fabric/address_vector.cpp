#include "address_vector.h"

#include <cstring>

#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

std::string business_card_in(const void* name) {
    const auto* letters = static_cast<const char*>(name);
    return {letters, strnlen(letters, name_size)};
}

const char* print_name(fid_av* /*vector*/, const void* name, char* text, size_t* room) {
    *room = std::snprintf(text, *room, "%s", business_card_in(name).c_str()) + 1;
    return text;
}

}  // namespace

int copy_name(const std::string& business_card, void* name, size_t* room) {
    const size_t size = std::min(std::exchange(*room, name_size), name_size);
    if (size != 0) {
        std::strncpy(static_cast<char*>(name), business_card.c_str(), size);
    }
    return size == name_size ? 0 : -FI_ETOOSMALL;
}

AddressVector::AddressVector(Domain& domain, void* context)
    : Object(FI_CLASS_AV, context), domain_(domain) {
    static fi_ops_av operations{.size = sizeof operations,
                                .insert = call<&AddressVector::insert>,
                                .insertsvc = unsupported,
                                .insertsym = unsupported,
                                .remove = call<&AddressVector::remove>,
                                .lookup = call<&AddressVector::look_up>,
                                .straddr = print_name,
                                .av_set = unsupported};
    ops = &operations;
}

bool AddressVector::holds(fi_addr_t address) const {
    return address < entries_.size() && entries_[address].insertions != 0;
}

void AddressVector::attach(Endpoint& endpoint) {
    for (const auto& [business_card, address] : by_business_card_) {
        endpoint.add_peer(address, business_card);
    }
    endpoints_.push_back(&endpoint);
}

int AddressVector::insert(const void* names, size_t count, fi_addr_t* addresses, uint64_t flags,
                          void* context) {
    if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) {
        return -FI_EBADFLAGS;
    }
    const auto lock = domain_->lock();
    int inserted = 0;
    for (size_t index = 0; index < count; ++index) {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        int error = 0;
        try {
            address = insert_business_card(
                business_card_in(static_cast<const char*>(names) + index * name_size));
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

fi_addr_t AddressVector::insert_business_card(const std::string& business_card) {
    if (const auto known = by_business_card_.find(business_card);
        known != by_business_card_.end()) {
        ++entries_[known->second].insertions;
        return known->second;
    }
    const fi_addr_t address = removed_.empty() ? entries_.size() : *removed_.begin();
    for (Endpoint* endpoint : endpoints_) {
        endpoint->add_peer(address, business_card);
    }
    if (removed_.erase(address) == 0) {
        entries_.emplace_back();
    }
    entries_[address] = {business_card, 1};
    by_business_card_[business_card] = address;
    return address;
}

int AddressVector::remove(const fi_addr_t* addresses, size_t count, uint64_t flags) {
    if (flags != 0) {
        return -FI_EBADFLAGS;
    }
    const auto lock = domain_->lock();
    for (const fi_addr_t address : std::span(addresses, count)) {
        if (!holds(address)) {
            return -FI_EINVAL;
        }
        if (--entries_[address].insertions != 0) {
            continue;
        }
        by_business_card_.erase(entries_[address].business_card);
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
    if (!holds(address)) {
        return -FI_EINVAL;
    }
    copy_name(entries_[address].business_card, name, room);
    return 0;
}

}  // namespace mlxq::fabric
