// Registration. Payload is copied, so local buffers need none, and nothing is pinned. Memory that
// is registered for remote access is exposed through each of the domain's endpoints.
#pragma once

#include <rdma/fi_domain.h>

#include <unordered_map>

#include "mlxq/msg.h"
#include "object.h"

namespace mlxq::fabric {

class Domain;

// A domain's exposed regions, and the endpoints that serve them. The domain's lock covers it.
class Regions {
public:
    explicit Regions(const fi_info& info);

    // `caps` says whether peers may read, write or neither through this endpoint.
    void attach(msg::Endpoint& endpoint, uint64_t caps);
    void detach(msg::Endpoint& endpoint);

    // Returns false if the region is only for local use. Under FI_MR_BASIC it chooses the key.
    // Throws Error if the key is in use.
    bool add(std::span<const iovec> buffers, uint64_t access, uint64_t& key);
    void remove(uint64_t key);

private:
    const bool is_one_sided_;
    const bool is_basic_;
    uint64_t last_key_ = 0;
    std::unordered_map<uint64_t, msg::Region> regions_;
    std::unordered_map<msg::Endpoint*, uint64_t> caps_by_endpoint_;
};

class MemoryRegion : public Object<MemoryRegion, fid_mr> {
public:
    MemoryRegion(Domain& domain, std::span<const iovec> buffers, uint64_t access,
                 uint64_t requested_key, void* context);
    ~MemoryRegion();

private:
    Use<Domain> domain_;
    bool is_exposed_;
};

}  // namespace mlxq::fabric
