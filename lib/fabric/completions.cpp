// An endpoint's pending operations, and how their ends reach its queues and counters.
#include <fmt/core.h>

#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {

Endpoint::Operation& Endpoint::start(uint64_t kind, void* context, uint64_t flags) {
    Operation& operation =
        free_ != nullptr ? *std::exchange(free_, free_->next_free) : operations_.emplace_back();
    const Side& side = (kind & FI_RECV) != 0 ? receiving_ : sending_;
    operation.context = context;
    operation.flags = kind;
    operation.reports_success = !side.is_selective || (flags & FI_COMPLETION) != 0;
    operation.discards = (flags & FI_DISCARD) != 0;
    operation.copy.clear();
    return operation;
}

void Endpoint::count(uint64_t kind, bool succeeded) {
    for (size_t index = 0; index < counted.size(); ++index) {
        if ((kind & counted[index]) != 0 && counters_[index]) {
            (*counters_[index])->count(succeeded);
        }
    }
}

msg::Callback Endpoint::finisher(Operation& operation) {
    return [this, &operation](const msg::Completion& completion) { finish(operation, completion); };
}

CompletionQueue::Entry& Endpoint::report(CompletionQueue& queue, void* context, uint64_t flags,
                                         const msg::Envelope& envelope) const {
    CompletionQueue::Entry& entry = queue.push();
    entry.fields.op_context = context;
    entry.fields.flags = flags;
    if ((flags & (FI_RECV | FI_REMOTE_WRITE)) != 0) {
        entry.fields.flags |= envelope.label.data ? FI_REMOTE_CQ_DATA : 0;
        entry.fields.len = envelope.size;
        entry.fields.data = envelope.label.data.value_or(0);
        entry.fields.tag = envelope.label.tag;
        entry.source = address_of(envelope.peer);
    }
    return entry;
}

void Endpoint::finish(Operation& operation, const msg::Completion& completion) {
    if (!completion.has_more) {
        operation.ticket = {};
        operation.next_free = std::exchange(free_, &operation);
    }
    pending_accesses_ -= (operation.flags & one_sided) != 0 ? 1 : 0;
    const bool receives = (operation.flags & FI_RECV) != 0;
    const bool succeeded =
        completion.status == msg::Status::ok ||
        (completion.status == msg::Status::truncated && (operation.discards || !receives));
    count(operation.flags, succeeded);

    // FI_MULTI_RECV stays only in the entry that gives the buffer back, which is never left out.
    const uint64_t flags = operation.flags & ~(completion.has_more ? FI_MULTI_RECV : 0);
    const auto& queue = (receives ? receiving_ : sending_).queue;
    if (!queue || (succeeded && !operation.reports_success && (flags & FI_MULTI_RECV) == 0)) {
        return;
    }
    CompletionQueue::Entry& entry = report(**queue, operation.context, flags, completion);
    if ((operation.flags & FI_MULTI_RECV) != 0) {
        entry.fields.buf = operation.shared_buffer + completion.offset;
    }
    if (!succeeded) [[unlikely]] {
        entry.fields.len = completion.received;
        entry.status = completion.status;
        entry.error = error_for(completion.peer, completion.status);
        entry.overflow = entry.error == FI_ETRUNC ? completion.size - completion.received : 0;
    }
}

// Open MPI turns every failure of a peer into "internal error", so the cause is printed too.
int Endpoint::error_for(msg::PeerId peer, msg::Status status) {
    if (status == msg::Status::truncated || status == msg::Status::cancelled) {
        return status == msg::Status::truncated ? FI_ETRUNC : FI_ECANCELED;
    }
    if (status == msg::Status::denied) {
        say(fmt::format("{}: {}", port_->card_of(peer), msg::describe(status)));
        return FI_EACCES;
    }
    if (peer < peers_.size() && !std::exchange(peers_[peer].failure_is_told, true)) {
        std::string line = fmt::format("{}: {}", port_->card_of(peer), msg::describe(status));
        if (status == msg::Status::unreachable) {
            line += fmt::format("; if it was only stopped, raise FI_MLXQ_TIMEOUT_MS from {}",
                                domain_->settings().protocol.peer_timeout.count());
        }
        say(line);
    }
    if (status == msg::Status::closed) {
        return FI_ESHUTDOWN;
    }
    return status == msg::Status::unreachable ? FI_EHOSTUNREACH : FI_ECONNRESET;
}

}  // namespace mlxq::fabric
