#include "domain.h"

#include "endpoint.h"
#include "info.h"
#include "poll_set.h"

namespace mlxq::fabric {

void EndpointSet::attach(Endpoint& endpoint) {
    if (std::ranges::count(endpoints_, &endpoint) == 0) {
        endpoints_.push_back(&endpoint);
    }
}

bool EndpointSet::progress() const {
    bool was_busy = false;
    for (Endpoint* endpoint : endpoints_) {
        was_busy |= endpoint->progress();
    }
    return was_busy;
}

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      device_(choose_device(settings_, info.domain_attr->name)),
      names_(info),
      is_shared_(info.domain_attr->threading != FI_THREAD_DOMAIN),
      regions_(info) {
    static fi_ops_domain operations{.size = sizeof operations,
                                    .av_open = call<&Domain::open_address_vector>,
                                    .cq_open = call<&Domain::open_completion_queue>,
                                    .endpoint = call<&Domain::open_endpoint>,
                                    .scalable_ep = unsupported,
                                    .cntr_open = call<&Domain::open_counter>,
                                    .poll_open = call<&Domain::open_poll_set>,
                                    .stx_ctx = unsupported,
                                    .srx_ctx = unsupported,
                                    .query_atomic = query_atomic,
                                    .query_collective = unsupported};
    static fi_ops_mr registration{.size = sizeof registration,
                                  .reg = call<&Domain::register_buffer>,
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

int Domain::open_counter(const fi_cntr_attr* attributes, fid_cntr** counter, void* context) {
    const fi_cntr_attr asked = attributes != nullptr ? *attributes : fi_cntr_attr{};
    if (asked.events != FI_CNTR_EVENTS_COMP || !can_wait_with(asked.wait_obj)) {
        return -FI_ENOSYS;
    }
    if (asked.flags != 0) {
        return -FI_EBADFLAGS;
    }
    *counter = new Counter(*this, context);
    return 0;
}

int Domain::open_poll_set(fi_poll_attr* attributes, fid_poll** set) {
    if (attributes != nullptr && attributes->flags != 0) {
        return -FI_EBADFLAGS;
    }
    *set = new PollSet(*this);
    return 0;
}

int Domain::register_buffer(const void* buffer, size_t size, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr** region, void* context) {
    const iovec whole{const_cast<void*>(buffer), size};
    return register_buffers(&whole, 1, access, offset, key, flags, region, context);
}

int Domain::register_buffers(const iovec* buffers, size_t count, uint64_t access,
                             uint64_t /*offset*/, uint64_t key, uint64_t flags, fid_mr** region,
                             void* context) {
    if (flags != 0) {
        return -FI_EBADFLAGS;
    }
    if (count > iov_limit) {
        return -FI_EINVAL;
    }
    *region = new MemoryRegion(*this, {buffers, count}, access, key, context);
    return 0;
}

int Domain::register_described(const fi_mr_attr* attributes, uint64_t flags, fid_mr** region) {
    return register_buffers(attributes->mr_iov, attributes->iov_count, attributes->access,
                            attributes->offset, attributes->requested_key, flags, region,
                            attributes->context);
}

}  // namespace mlxq::fabric
