// An endpoint's reads, writes and atomics. Each completes once it has taken effect at its target,
// which satisfies every level of completion.
#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

// A program does not wait for its injects, so only this bounds the memory that they take.
constexpr size_t max_pending_to_inject = 1024;

bool copies_operands(const Access& access, uint64_t flags) {
    return access.is_inject || (flags & FI_INJECT) != 0;
}

}  // namespace

int Endpoint::check(const Access& access, uint64_t flags) {
    const uint64_t allowed = default_send_flags | FI_MORE | (access.data ? FI_REMOTE_CQ_DATA : 0);
    // A fetching atomic both reads and writes, so either direction permits it.
    const bool is_fetch = access.kind == (FI_ATOMIC | FI_READ);
    const uint64_t directions = (access.kind & ~one_sided) | (is_fetch ? FI_WRITE : 0);
    if ((caps_ & access.kind & one_sided) == 0 || (caps_ & directions) == 0) {
        return -FI_ENOSYS;
    }
    if (!is_enabled_) {
        return -FI_EOPBADSTATE;
    }
    if ((flags & ~allowed) != 0) {
        return -FI_EBADFLAGS;
    }
    if (std::max(access.operands.size(), access.results.size()) > iov_limit) {
        return -FI_EINVAL;
    }
    return copies_operands(access, flags) && !can_inject(access.operands) ? -FI_EMSGSIZE
                                                                          : reach(access.address);
}

ssize_t Endpoint::access(const Access& access) {
    auto lock = domain_->lock();
    const uint64_t flags = access.flags.value_or(sending_.default_flags);
    if (const int error = check(access, flags)) {
        return error;
    }
    if (access.is_inject && pending_accesses_ >= max_pending_to_inject) {
        domain_->rest_unless(progress(), std::move(lock));
        return -FI_EAGAIN;
    }
    Operation& operation = start(access.kind, access.context, flags);
    operation.reports_success &= !access.is_inject;
    ++pending_accesses_;

    std::span<const iovec> operands = access.operands;
    std::span<const iovec> comparands = access.comparands;
    std::array<iovec, 2> copies;
    if (copies_operands(access, flags)) {
        const size_t first = gather(operands, operation.copy);
        const size_t second = gather(comparands, operation.copy);
        copies = {{{operation.copy.data(), first}, {operation.copy.data() + first, second}}};
        operands = std::span(copies).first(1);
        comparands = std::span(copies).last(1);
    }
    const msg::Location location{peer_at(access.address), access.key, access.offset};
    if ((access.kind & FI_ATOMIC) != 0) {
        port_->atomic(location, access.atomic, operands, comparands, access.results,
                      finisher(operation));
    } else if ((access.kind & FI_READ) != 0) {
        port_->read(location, access.results, finisher(operation));
    } else {
        port_->write(location, operands, finisher(operation), access.data);
    }
    domain_->rest_unless(true, std::move(lock));  // An answer is about to come.
    return 0;
}

// A write with CQ data takes no posted receive.
void Endpoint::report_write(const msg::Completion& write) {
    if (receiving_.queue) {
        report(**receiving_.queue, nullptr, FI_RMA | FI_REMOTE_WRITE, write);
    }
}

}  // namespace mlxq::fabric
