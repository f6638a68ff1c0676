// An endpoint's sends and receives. In steady state nothing here allocates.
#include <fmt/core.h>

#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

constexpr uint64_t send_flags = default_send_flags | FI_REMOTE_CQ_DATA | FI_MORE;
constexpr uint64_t receive_flags = default_receive_flags | FI_MORE;
constexpr uint64_t peek_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

// Plain and tagged messages never match each other's receives.
uint8_t channel_of(const Transfer& transfer) {
    return transfer.kind == FI_TAGGED ? 0 : 1;
}

msg::Label label_of(const Transfer& transfer) {
    msg::Label label{.tag = transfer.tag, .channel = channel_of(transfer)};
    if (transfer.data) {
        // Copying the whole optional would stall on store forwarding, as it was written in two
        // parts.
        label.data = *transfer.data;
    }
    return label;
}

msg::Until level_of(uint64_t flags) {
    if ((flags & FI_MATCH_COMPLETE) != 0) {
        return msg::Until::matched;
    }
    return (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) != 0 ? msg::Until::delivered
                                                                        : msg::Until::copied;
}

bool can_inject(std::span<const iovec> buffers) {
    size_t room = msg::max_inject_size;
    for (const iovec& buffer : buffers) {
        if (buffer.iov_len > room) {
            return false;
        }
        room -= buffer.iov_len;
    }
    return true;
}

iovec gather(std::span<const iovec> buffers, std::vector<char>& copy) {
    copy.clear();
    for (const iovec& buffer : buffers) {
        const auto* bytes = static_cast<const char*>(buffer.iov_base);
        copy.insert(copy.end(), bytes, bytes + buffer.iov_len);
    }
    return {copy.data(), copy.size()};
}

}  // namespace

Endpoint::Operation& Endpoint::start(const Side& side, const Transfer& transfer, uint64_t flags) {
    Operation& operation =
        free_ != nullptr ? *std::exchange(free_, free_->next_free) : operations_.emplace_back();
    operation.context = transfer.context;
    operation.flags = transfer.kind | side.direction;
    operation.reports_success = !side.is_selective || (flags & FI_COMPLETION) != 0;
    operation.discards = (flags & FI_DISCARD) != 0;
    return operation;
}

msg::Callback Endpoint::finisher(Operation& operation) {
    return [this, &operation](const msg::Completion& completion) { finish(operation, completion); };
}

CompletionQueue::Entry& Endpoint::report(CompletionQueue& queue, void* context, uint64_t flags,
                                         const msg::Envelope& envelope) const {
    CompletionQueue::Entry& entry = queue.push();
    entry.fields.op_context = context;
    entry.fields.flags = flags;
    if ((flags & FI_RECV) != 0) {
        entry.fields.flags |= envelope.label.data ? FI_REMOTE_CQ_DATA : 0;
        entry.fields.len = envelope.size;
        entry.fields.data = envelope.label.data.value_or(0);
        entry.fields.tag = envelope.label.tag;
        entry.source =
            envelope.peer < peers_.size() ? peers_[envelope.peer].address : FI_ADDR_NOTAVAIL;
    }
    return entry;
}

void Endpoint::finish(Operation& operation, const msg::Completion& completion) {
    operation.ticket = {};
    operation.next_free = std::exchange(free_, &operation);
    const bool receives = (operation.flags & FI_RECV) != 0;
    const auto& queue = (receives ? receiving_ : sending_).queue;
    const bool succeeded =
        completion.status == msg::Status::ok ||
        (completion.status == msg::Status::truncated && (operation.discards || !receives));
    if (!queue || (succeeded && !operation.reports_success)) {
        return;
    }
    const int error = succeeded ? 0 : error_for(completion.peer, completion.status);
    // Open MPI acknowledges a synchronous send with such an operation, and crashes on an error
    // entry that has no context.
    if (operation.context == nullptr && !operation.reports_success) {
        return;
    }
    CompletionQueue::Entry& entry = report(**queue, operation.context, operation.flags, completion);
    if (!succeeded) [[unlikely]] {
        entry.fields.len = completion.received;
        entry.status = completion.status;
        entry.error = error;
        entry.overflow = entry.error == FI_ETRUNC ? completion.size - completion.received : 0;
    }
}

// Open MPI turns every failure of a peer into "internal error", so the cause is printed too.
int Endpoint::error_for(msg::PeerId peer, msg::Status status) {
    if (status == msg::Status::truncated || status == msg::Status::cancelled) {
        return status == msg::Status::truncated ? FI_ETRUNC : FI_ECANCELED;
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

ssize_t Endpoint::send(const Transfer& transfer) {
    const auto lock = domain_->lock();
    const uint64_t flags = transfer.flags.value_or(sending_.default_flags);
    const msg::PeerId peer = peer_at(transfer.address);
    if (!sending_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if ((flags & ~send_flags) != 0) {
        return -FI_EBADFLAGS;
    }
    if (peer == msg::any_peer || transfer.buffers.size() > iov_limit) {
        return -FI_EINVAL;
    }
    const bool copies = (flags & FI_INJECT) != 0;
    if (copies && !can_inject(transfer.buffers)) {
        return -FI_EMSGSIZE;
    }
    Operation& operation = start(sending_, transfer, flags);
    const iovec copy = copies ? gather(transfer.buffers, operation.copy) : iovec{};
    operation.ticket =
        port_->send(peer, label_of(transfer), copies ? std::span(&copy, 1) : transfer.buffers,
                    finisher(operation), level_of(flags));
    return 0;
}

ssize_t Endpoint::inject(const Transfer& transfer) {
    auto lock = domain_->lock();
    const msg::PeerId peer = peer_at(transfer.address);
    if (!sending_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if (peer == msg::any_peer) {
        return -FI_EINVAL;
    }
    if (!can_inject(transfer.buffers)) {
        return -FI_EMSGSIZE;
    }
    if (port_->inject(peer, label_of(transfer), transfer.buffers)) [[likely]] {
        domain_->rest_unless(true, std::move(lock));  // An answer may be about to come.
        return 0;
    }
    if (const msg::Status status = port_->status(peer); status != msg::Status::ok) {
        return -error_for(peer, status);
    }
    domain_->rest_unless(progress(), std::move(lock));
    return -FI_EAGAIN;
}

ssize_t Endpoint::receive(const Transfer& transfer) {
    auto lock = domain_->lock();
    const uint64_t flags = transfer.flags.value_or(receiving_.default_flags);
    if (!receiving_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if ((flags & ~(receive_flags | (transfer.kind == FI_TAGGED ? peek_flags : 0))) != 0 ||
        (flags & peek_flags) == FI_DISCARD || (flags & peek_flags) == peek_flags) {
        return -FI_EBADFLAGS;
    }
    if (transfer.buffers.size() > iov_limit) {
        return -FI_EINVAL;
    }
    // Only its context identifies a claimed message.
    if ((flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM) {
        const auto claimed = claims_.extract(transfer.context);
        if (!claimed) {
            return -FI_EINVAL;
        }
        receive_claimed(transfer, claimed.mapped(), flags);
        return 0;
    }
    const bool is_directed = (caps_ & FI_DIRECTED_RECV) != 0 && transfer.address != FI_ADDR_UNSPEC;
    const msg::Pattern pattern{is_directed ? peer_at(transfer.address) : msg::any_peer,
                               transfer.tag, transfer.ignore, channel_of(transfer)};
    if ((is_directed && pattern.source == msg::any_peer) ||
        ((flags & FI_CLAIM) != 0 && claims_.contains(transfer.context))) {
        return -FI_EINVAL;
    }
    if ((flags & FI_PEEK) != 0) {
        // A program that only probes never finds its completion queue empty, so reading that would
        // never run the protocol.
        const bool was_busy = progress();
        const int error = peek(transfer, pattern, flags);
        domain_->rest_unless(was_busy || error == 0, std::move(lock));
        return error == FI_ENOMSG ? 0 : -error;
    }
    Operation& operation = start(receiving_, transfer, flags);
    operation.ticket = port_->receive(pattern, transfer.buffers, finisher(operation));
    return 0;
}

int Endpoint::peek(const Transfer& transfer, const msg::Pattern& pattern, uint64_t flags) {
    std::optional<msg::Envelope> envelope;
    if ((flags & (FI_CLAIM | FI_DISCARD)) == 0) {
        envelope = port_->probe(pattern);
    } else if (const auto claimed = port_->claim(pattern)) {
        envelope = claimed->first;
        if ((flags & FI_CLAIM) != 0) {
            claims_[transfer.context] = claimed->second;
        } else {
            port_->receive(claimed->second, {}, {});
        }
    }
    // Nothing more will come from a peer that has failed, and a blocking probe must end. The error
    // is returned and not queued, as Open MPI would exit on such an entry.
    if (!envelope && pattern.source != msg::any_peer) {
        if (const msg::Status status = port_->status(pattern.source); status != msg::Status::ok) {
            return error_for(pattern.source, status);
        }
    }
    CompletionQueue::Entry& entry = report(*receiving_.queue.value(), transfer.context,
                                           FI_TAGGED | FI_RECV, envelope.value_or(msg::Envelope{}));
    entry.error = envelope ? 0 : FI_ENOMSG;
    return entry.error;
}

void Endpoint::receive_claimed(const Transfer& transfer, msg::Claim claim, uint64_t flags) {
    Operation& operation = start(receiving_, transfer, flags);
    operation.ticket =
        port_->receive(claim, operation.discards ? std::span<const iovec>() : transfer.buffers,
                       finisher(operation));
}

// It is not an error if the operation has already completed. The search starts where the last one
// ended, so that cancelling many operations in order takes linear time.
ssize_t Endpoint::cancel(void* context) {
    const auto lock = domain_->lock();
    for (size_t step = 0; step < operations_.size(); ++step) {
        const size_t index = (last_cancelled_ + step) % operations_.size();
        const Operation& operation = operations_[index];
        if (operation.context == context && operation.ticket != msg::Ticket{} &&
            port_->cancel(operation.ticket)) {
            last_cancelled_ = index;
            break;
        }
    }
    return 0;
}

}  // namespace mlxq::fabric
