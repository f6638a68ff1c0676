#include "completion_queue.h"

#include <rte_cycles.h>

#include <algorithm>
#include <cstring>

#include "versions.h"

namespace mlxq::fabric {
namespace {

constexpr size_t first_ring_size = 256;

size_t entry_size(fi_cq_format format) {
    switch (format) {
    case FI_CQ_FORMAT_MSG:
        return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
        return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
        return sizeof(fi_cq_tagged_entry);
    default:
        return sizeof(fi_cq_entry);
    }
}

const char* describe_error(fid_cq* /*queue*/, int status, const void* /*data*/, char* text,
                           size_t room) {
    const char* description = status > 0 && status <= static_cast<int>(msg::Status::denied)
                                  ? msg::describe(static_cast<msg::Status>(status))
                                  : "no further detail";
    if (text == nullptr || room == 0) {
        return description;
    }
    std::snprintf(text, room, "%s", description);
    return text;
}

}  // namespace

CompletionQueue::CompletionQueue(Domain& domain, fi_cq_format format, void* context)
    : Object(FI_CLASS_CQ, context),
      domain_(domain),
      entry_size_(entry_size(format)),
      ring_(first_ring_size) {
    static fi_ops_cq operations{.size = sizeof operations,
                                .read = call<&CompletionQueue::read>,
                                .readfrom = call<&CompletionQueue::read_from>,
                                .readerr = call<&CompletionQueue::read_error>,
                                .sread = call<&CompletionQueue::wait>,
                                .sreadfrom = call<&CompletionQueue::wait_from>,
                                .signal = call<&CompletionQueue::signal>,
                                .strerror = describe_error};
    ops = &operations;
}

// Both halves become copies of the old ring, so each entry is found whichever half its position now
// maps to.
void CompletionQueue::grow() {
    const size_t size = ring_.size();
    ring_.resize(2 * size);
    std::copy_n(ring_.data(), size, ring_.data() + size);
}

// Open MPI reads until it gets nothing, and only then lets the program go on. Running the protocol
// again within a microsecond would just delay the program's answer, so one such read skips it.
bool CompletionQueue::was_just_drained() {
    return drained_until_ != 0 && rte_get_tsc_cycles() < std::exchange(drained_until_, 0);
}

ssize_t CompletionQueue::read_from(void* entries, size_t count, fi_addr_t* sources) {
    auto lock = domain_->lock();
    const bool was_busy = count == 0 ? progress() : empty() && (was_just_drained() || progress());
    if (empty()) {
        domain_->rest_unless(was_busy, std::move(lock));
        return -FI_EAGAIN;
    }
    if (at(popped_).error != 0) {
        return -FI_EAVAIL;
    }
    size_t taken = 0;
    for (; taken < count && !empty() && at(popped_).error == 0; ++taken) {
        const Entry& entry = at(popped_++);
        std::memcpy(static_cast<char*>(entries) + taken * entry_size_, &entry.fields, entry_size_);
        if (sources != nullptr) {
            sources[taken] = entry.source;
        }
    }
    if (was_busy && taken != 0 && empty()) {
        drained_until_ = rte_get_tsc_cycles() + rte_get_tsc_hz() / US_PER_S;
    }
    domain_->rest_unless(true, std::move(lock));
    return static_cast<ssize_t>(taken);
}

// The entry is filled field by field, since the program may have the shorter structure of an older
// libfabric.
ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, uint64_t /*flags*/) {
    const auto lock = domain_->lock();
    if (empty() || at(popped_).error == 0) {
        return -FI_EAGAIN;
    }
    const Entry& failed = at(popped_++);
    std::memcpy(entry, &failed.fields, sizeof failed.fields);
    entry->olen = failed.overflow;
    entry->err = failed.error;
    entry->prov_errno = static_cast<int>(failed.status);
    set_source(*entry, domain_->api(), failed.source);
    if (std::exchange(entry->err_data_size, 0) == 0) {
        entry->err_data = nullptr;
    }
    return 1;
}

ssize_t CompletionQueue::wait_from(void* entries, size_t count, fi_addr_t* sources,
                                   const void* /*condition*/, int timeout) {
    ssize_t result = 0;
    domain_->wait_until(timeout, [&] {
        result = read_from(entries, count, sources);
        return result != -FI_EAGAIN || signalled_.exchange(false);
    });
    return result;
}

int CompletionQueue::signal() {
    signalled_ = true;
    return 0;
}

}  // namespace mlxq::fabric
