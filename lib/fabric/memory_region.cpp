#include "memory_region.h"

#include <fmt/core.h>

#include "domain.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

msg::Region limited_to(uint64_t rights, msg::Region region) {
    region.is_readable &= (rights & FI_REMOTE_READ) != 0;
    region.is_writable &= (rights & FI_REMOTE_WRITE) != 0;
    return region;
}

bool is_remote(uint64_t rights) {
    return (rights & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0;
}

}  // namespace

Regions::Regions(const fi_info& info)
    : is_one_sided_((info.caps & one_sided) != 0),
      is_basic_(info.domain_attr->mr_mode == basic_registration) {}

void Regions::attach(msg::Endpoint& endpoint, uint64_t caps) {
    if (is_remote(caps) && caps_by_endpoint_.emplace(&endpoint, caps).second) {
        for (const auto& [key, region] : regions_) {
            endpoint.expose(key, limited_to(caps, region));
        }
    }
}

void Regions::detach(msg::Endpoint& endpoint) {
    if (caps_by_endpoint_.erase(&endpoint) != 0) {
        for (const auto& [key, region] : regions_) {
            endpoint.conceal(key);
        }
    }
}

bool Regions::add(std::span<const iovec> buffers, uint64_t access, uint64_t& key) {
    if (!is_one_sided_ || !is_remote(access)) {
        return false;
    }
    msg::Region region = limited_to(access, {{buffers.begin(), buffers.end()}});
    if (is_basic_) {
        key = ++last_key_;
        region.start = buffers.empty() ? 0 : reinterpret_cast<uintptr_t>(buffers[0].iov_base);
    }
    if (!regions_.emplace(key, region).second) {
        throw Error(FI_ENOKEY,
                    fmt::format("fi_mr_reg: the key {} is in use; ask for another", key));
    }
    for (const auto& [endpoint, caps] : caps_by_endpoint_) {
        endpoint->expose(key, limited_to(caps, region));
    }
    return true;
}

void Regions::remove(uint64_t key) {
    regions_.erase(key);
    for (const auto& [endpoint, caps] : caps_by_endpoint_) {
        endpoint->conceal(key);
    }
}

MemoryRegion::MemoryRegion(Domain& domain, std::span<const iovec> buffers, uint64_t access,
                           uint64_t requested_key, void* context)
    : Object(FI_CLASS_MR, context), domain_(domain) {
    const auto lock = domain.lock();
    key = requested_key;
    is_exposed_ = domain.regions().add(buffers, access, key);
}

MemoryRegion::~MemoryRegion() {
    const auto lock = domain_->lock();
    if (is_exposed_) {
        domain_->regions().remove(key);
    }
}

}  // namespace mlxq::fabric
