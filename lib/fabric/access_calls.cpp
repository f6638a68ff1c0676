// Turns each of libfabric's nineteen forms of read, write and atomic into an Access.
#include <numeric>

#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

constexpr uint64_t rma_read = FI_RMA | FI_READ;
constexpr uint64_t rma_write = FI_RMA | FI_WRITE;

ssize_t post_access(fid_ep* endpoint, const Access& access) {
    return Function<ssize_t, fid_ep*, const Access&>(call<&Endpoint::access>)(endpoint, access);
}

template <uint64_t kind>
ssize_t post_vector(fid_ep* endpoint, const iovec* list, void** /*descriptors*/, size_t count,
                    fi_addr_t peer, uint64_t offset, uint64_t key, void* context) {
    Access access{kind, peer, offset, key, context};
    (kind == rma_read ? access.results : access.operands) = {list, count};
    return post_access(endpoint, access);
}

template <uint64_t kind, typename Buffer>
ssize_t post_buffer(fid_ep* endpoint, Buffer* buffer, size_t size, void* /*descriptor*/,
                    fi_addr_t peer, uint64_t offset, uint64_t key, void* context) {
    return post_vector<kind>(endpoint, one(buffer, size).data(), nullptr, 1, peer, offset, key,
                             context);
}

template <uint64_t kind>
ssize_t post_message(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
    const std::span local(message->msg_iov, message->iov_count);
    const size_t size = std::transform_reduce(local.begin(), local.end(), size_t{0}, std::plus(),
                                              std::mem_fn(&iovec::iov_len));
    if (message->rma_iov_count != 1 || size > message->rma_iov->len) {
        return -FI_EINVAL;
    }
    Access access{kind, message->addr, message->rma_iov->addr, message->rma_iov->key,
                  message->context};
    (kind == rma_read ? access.results : access.operands) = local;
    access.data = kind == rma_write ? data_if(flags, message->data) : std::nullopt;
    access.flags = flags;
    return post_access(endpoint, access);
}

fi_ops_rma rma{
    .size = sizeof rma,
    .read = post_buffer<rma_read>,
    .readv = post_vector<rma_read>,
    .readmsg = post_message<rma_read>,
    .write = post_buffer<rma_write>,
    .writev = post_vector<rma_write>,
    .writemsg = post_message<rma_write>,
    .inject =
        [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t to, uint64_t at, uint64_t key) {
            return post_access(ep, {.kind = rma_write,
                                    .address = to,
                                    .offset = at,
                                    .key = key,
                                    .operands = one(buffer, size),
                                    .is_inject = true});
        },
    .writedata =
        [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data, fi_addr_t to,
           uint64_t at, uint64_t key, void* context) {
            return post_access(ep, {.kind = rma_write,
                                    .address = to,
                                    .offset = at,
                                    .key = key,
                                    .context = context,
                                    .operands = one(buffer, size),
                                    .data = data});
        },
    .injectdata =
        [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to, uint64_t at,
           uint64_t key) {
            return post_access(ep, {.kind = rma_write,
                                    .address = to,
                                    .offset = at,
                                    .key = key,
                                    .operands = one(buffer, size),
                                    .data = data,
                                    .is_inject = true});
        },
};

// An atomic's form is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC, and each has its own operations.
std::optional<msg::Atomic> atomic_of(uint64_t form, fi_datatype type, fi_op op) {
    static_assert(FI_DOUBLE == static_cast<int>(msg::Atomic::Type::f64) &&
                  FI_MSWAP == static_cast<int>(msg::Atomic::Op::swap_masked));
    const msg::Atomic atomic{static_cast<msg::Atomic::Op>(op),
                             static_cast<msg::Atomic::Type>(type)};
    const bool exists = type <= FI_DOUBLE && op <= FI_MSWAP && atomic.is_valid() &&
                        atomic.compares() == (form == FI_COMPARE_ATOMIC) &&
                        (op != FI_ATOMIC_READ || form == FI_FETCH_ATOMIC);
    return exists ? std::optional(atomic) : std::nullopt;
}

template <uint64_t form>
int count_elements(fid_ep* /*endpoint*/, fi_datatype type, fi_op op, size_t* count) {
    fi_atomic_attr attributes{};
    const int result = query_atomic(nullptr, type, op, &attributes, form);
    *count = attributes.count;
    return result;
}

using Elements = std::span<const fi_ioc>;

std::array<fi_ioc, 1> elements(const void* buffer, size_t count) {
    return {{{const_cast<void*>(buffer), count}}};
}

// Each count is capped, so that the sum cannot wrap.
size_t count_of_elements(Elements list) {
    return std::transform_reduce(list.begin(), list.end(), size_t{0}, std::plus(), [](fi_ioc each) {
        return std::min(each.count, msg::max_ordered_size + 1);
    });
}

struct AtomicCall {
    uint64_t form;
    fi_datatype type;
    fi_op op;
    Elements operands;
    Elements results = {};
    Elements comparands = {};
};

// `access` has all but what the call gives.
ssize_t post_atomic(fid_ep* endpoint, const AtomicCall& call, Access access,
                    size_t remote_count = SIZE_MAX) {
    const auto atomic = atomic_of(call.form, call.type, call.op);
    if (!atomic) {
        return -FI_EOPNOTSUPP;
    }
    const Elements operands = call.op == FI_ATOMIC_READ ? Elements() : call.operands;
    const size_t count = count_of_elements(call.op == FI_ATOMIC_READ ? call.results : operands);
    if (std::max({operands.size(), call.results.size(), call.comparands.size()}) > iov_limit ||
        count > remote_count || (call.form != 0 && count_of_elements(call.results) != count) ||
        (atomic->compares() && count_of_elements(call.comparands) != count)) {
        return -FI_EINVAL;
    }
    if (count * atomic->element_size() > msg::max_ordered_size) {
        return -FI_EMSGSIZE;
    }
    std::array<iovec, 3 * iov_limit> buffers;
    iovec* next = buffers.data();
    const auto in_bytes = [&](Elements list) {
        for (const fi_ioc& each : list) {
            *next++ = {each.addr, each.count * atomic->element_size()};
        }
        return std::span(next - list.size(), next);
    };
    access.kind = FI_ATOMIC | (call.form != 0 ? FI_READ : FI_WRITE);
    access.atomic = *atomic;
    access.operands = in_bytes(operands);
    access.results = in_bytes(call.results);
    access.comparands = in_bytes(call.comparands);
    return post_access(endpoint, access);
}

ssize_t post_atomic_message(fid_ep* endpoint, const fi_msg_atomic& message, uint64_t flags,
                            uint64_t form, Elements results = {}, Elements comparands = {}) {
    if (message.rma_iov_count != 1) {
        return -FI_EINVAL;
    }
    const auto [offset, count, key] = *message.rma_iov;
    return post_atomic(endpoint,
                       {form,
                        message.datatype,
                        message.op,
                        {message.msg_iov, message.iov_count},
                        results,
                        comparands},
                       {.address = message.addr,
                        .offset = offset,
                        .key = key,
                        .context = message.context,
                        .flags = flags},
                       count);
}

fi_ops_atomic atomics{
    .size = sizeof atomics,
    .write =
        [](fid_ep* ep, const void* buffer, size_t count, void*, fi_addr_t to, uint64_t at,
           uint64_t key, fi_datatype type, fi_op op, void* context) {
            return post_atomic(ep, {0, type, op, elements(buffer, count)},
                               {0, to, at, key, context});
        },
    .writev =
        [](fid_ep* ep, const fi_ioc* list, void**, size_t count, fi_addr_t to, uint64_t at,
           uint64_t key, fi_datatype type, fi_op op, void* context) {
            return post_atomic(ep, {0, type, op, {list, count}}, {0, to, at, key, context});
        },
    .writemsg = [](fid_ep* ep, const fi_msg_atomic* message,
                   uint64_t flags) { return post_atomic_message(ep, *message, flags, 0); },
    .inject =
        [](fid_ep* ep, const void* buffer, size_t count, fi_addr_t to, uint64_t at, uint64_t key,
           fi_datatype type, fi_op op) {
            return post_atomic(ep, {0, type, op, elements(buffer, count)},
                               {.address = to, .offset = at, .key = key, .is_inject = true});
        },
    .readwrite =
        [](fid_ep* ep, const void* buffer, size_t count, void*, void* result, void*, fi_addr_t to,
           uint64_t at, uint64_t key, fi_datatype type, fi_op op, void* context) {
            return post_atomic(
                ep, {FI_FETCH_ATOMIC, type, op, elements(buffer, count), elements(result, count)},
                {0, to, at, key, context});
        },
    .readwritev =
        [](fid_ep* ep, const fi_ioc* list, void**, size_t count, fi_ioc* results, void**,
           size_t result_count, fi_addr_t to, uint64_t at, uint64_t key, fi_datatype type, fi_op op,
           void* context) {
            return post_atomic(ep,
                               {FI_FETCH_ATOMIC, type, op, {list, count}, {results, result_count}},
                               {0, to, at, key, context});
        },
    .readwritemsg =
        [](fid_ep* ep, const fi_msg_atomic* message, fi_ioc* results, void**, size_t result_count,
           uint64_t flags) {
            return post_atomic_message(ep, *message, flags, FI_FETCH_ATOMIC,
                                       {results, result_count});
        },
    .compwrite =
        [](fid_ep* ep, const void* buffer, size_t count, void*, const void* comparand, void*,
           void* result, void*, fi_addr_t to, uint64_t at, uint64_t key, fi_datatype type, fi_op op,
           void* context) {
            return post_atomic(ep,
                               {FI_COMPARE_ATOMIC, type, op, elements(buffer, count),
                                elements(result, count), elements(comparand, count)},
                               {0, to, at, key, context});
        },
    .compwritev =
        [](fid_ep* ep, const fi_ioc* list, void**, size_t count, const fi_ioc* comparands, void**,
           size_t comparand_count, fi_ioc* results, void**, size_t result_count, fi_addr_t to,
           uint64_t at, uint64_t key, fi_datatype type, fi_op op, void* context) {
            return post_atomic(ep,
                               {FI_COMPARE_ATOMIC,
                                type,
                                op,
                                {list, count},
                                {results, result_count},
                                {comparands, comparand_count}},
                               {0, to, at, key, context});
        },
    .compwritemsg =
        [](fid_ep* ep, const fi_msg_atomic* message, const fi_ioc* comparands, void**,
           size_t comparand_count, fi_ioc* results, void**, size_t result_count, uint64_t flags) {
            return post_atomic_message(ep, *message, flags, FI_COMPARE_ATOMIC,
                                       {results, result_count}, {comparands, comparand_count});
        },
    .writevalid = count_elements<0>,
    .readwritevalid = count_elements<FI_FETCH_ATOMIC>,
    .compwritevalid = count_elements<FI_COMPARE_ATOMIC>,
};

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) {
    if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) {
        return -FI_EBADFLAGS;
    }
    const auto atomic = atomic_of(flags, type, op);
    if (!atomic) {
        return -FI_EOPNOTSUPP;
    }
    *attributes = {msg::max_ordered_size / atomic->element_size(), atomic->element_size()};
    return 0;
}

void install_access_calls(fid_ep& endpoint) {
    endpoint.rma = &rma;
    endpoint.atomic = &atomics;
}

}  // namespace mlxq::fabric
