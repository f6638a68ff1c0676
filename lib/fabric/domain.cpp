#include "domain.h"

#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

// Payload is copied, so no buffer needs registering. Programs may do it all the same.
class MemoryRegion : public Object<MemoryRegion, fid_mr> {
public:
    MemoryRegion(Domain& domain, uint64_t requested_key, void* context)
        : Object(FI_CLASS_MR, context), domain_(domain) {
        key = requested_key;
    }

private:
    Use<Domain> domain_;
};

}  // namespace

Domain::Domain(Fabric& fabric, const fi_domain_attr& attributes, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      device_(choose_device(settings_, attributes.name)),
      is_shared_(attributes.threading != FI_THREAD_DOMAIN) {
    static fi_ops_domain operations{.size = sizeof operations,
                                    .av_open = call<&Domain::open_address_vector>,
                                    .cq_open = call<&Domain::open_completion_queue>,
                                    .endpoint = call<&Domain::open_endpoint>,
                                    .scalable_ep = unsupported,
                                    .cntr_open = unsupported,
                                    .poll_open = unsupported,
                                    .stx_ctx = unsupported,
                                    .srx_ctx = unsupported,
                                    .query_atomic = unsupported,
                                    .query_collective = unsupported};
    static fi_ops_mr registration{.size = sizeof registration,
                                  .reg = call<&Domain::register_buffers>,
                                  .regv = call<&Domain::register_buffers>,
                                  .regattr = call<&Domain::register_described>};
    ops = &operations;
    mr = &registration;
    warn_of_unknown_settings();
}

int Domain::open_address_vector(fi_av_attr* attributes, fid_av** vector, void* context) {
    if (attributes->name != nullptr || attributes->rx_ctx_bits != 0 ||
        (attributes->flags & ~FI_SYMMETRIC) != 0) {
        return -FI_ENOSYS;
    }
    if (attributes->type == FI_AV_UNSPEC) {
        attributes->type = FI_AV_TABLE;
    }
    *vector = new AddressVector(*this, context);
    return 0;
}

int Domain::open_completion_queue(fi_cq_attr* attributes, fid_cq** queue, void* context) {
    if (!can_wait_with(attributes->wait_obj) || attributes->format > FI_CQ_FORMAT_TAGGED) {
        return -FI_ENOSYS;
    }
    if (attributes->format == FI_CQ_FORMAT_UNSPEC) {
        attributes->format = FI_CQ_FORMAT_CONTEXT;
    }
    *queue = new CompletionQueue(*this, attributes->format, context);
    return 0;
}

int Domain::open_endpoint(const fi_info* info, fid_ep** endpoint, void* context) {
    if (const char* hint = info != nullptr ? unmet_hint(*info, true) : "info") {
        throw Error(FI_EINVAL, std::string("fi_endpoint: ") + hint +
                                   " is not supported; pass what fi_getinfo returned");
    }
    *endpoint = new Endpoint(*this, *info, context);
    return 0;
}

int Domain::register_buffers(const void* /*buffers*/, size_t /*size*/, uint64_t /*access*/,
                             uint64_t /*offset*/, uint64_t key, uint64_t flags, fid_mr** region,
                             void* context) {
    if (flags != 0) {
        return -FI_EBADFLAGS;
    }
    *region = new MemoryRegion(*this, key, context);
    return 0;
}

int Domain::register_described(const fi_mr_attr* attributes, uint64_t flags, fid_mr** region) {
    return register_buffers(attributes->mr_iov, attributes->iov_count, attributes->access,
                            attributes->offset, attributes->requested_key, flags, region,
                            attributes->context);
}

}  // namespace mlxq::fabric
