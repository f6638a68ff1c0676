// An endpoint's sends and receives. In steady state nothing here allocates.
#include "endpoint.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

constexpr uint64_t send_flags = default_send_flags | FI_REMOTE_CQ_DATA | FI_MORE;
constexpr uint64_t receive_flags = default_receive_flags | FI_MORE;
constexpr uint64_t peek_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;
constexpr uint64_t tagged_receive_flags = (receive_flags & ~FI_MULTI_RECV) | peek_flags;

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

}  // namespace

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

size_t gather(std::span<const iovec> buffers, std::vector<char>& copy) {
    const size_t before = copy.size();
    for (const iovec& buffer : buffers) {
        const auto* bytes = static_cast<const char*>(buffer.iov_base);
        copy.insert(copy.end(), bytes, bytes + buffer.iov_len);
    }
    return copy.size() - before;
}

ssize_t Endpoint::send(const Transfer& transfer) {
    const auto lock = domain_->lock();
    const uint64_t flags = transfer.flags.value_or(sending_.default_flags);
    if (!sending_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if ((flags & ~send_flags) != 0) {
        return -FI_EBADFLAGS;
    }
    if (transfer.buffers.size() > iov_limit) {
        return -FI_EINVAL;
    }
    const bool copies = (flags & FI_INJECT) != 0;
    if (copies && !can_inject(transfer.buffers)) {
        return -FI_EMSGSIZE;
    }
    if (const int error = reach(transfer.address)) {
        return error;
    }
    const msg::PeerId peer = peer_at(transfer.address);
    Operation& operation = start(transfer.kind | FI_SEND, transfer.context, flags);
    const size_t copied = copies ? gather(transfer.buffers, operation.copy) : 0;
    const iovec copy{operation.copy.data(), copied};
    operation.ticket =
        port_->send(peer, label_of(transfer), copies ? std::span(&copy, 1) : transfer.buffers,
                    finisher(operation), level_of(flags));
    return 0;
}

ssize_t Endpoint::inject(const Transfer& transfer) {
    auto lock = domain_->lock();
    if (!sending_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if (const int error = reach(transfer.address)) {
        return error;
    }
    const msg::PeerId peer = peer_at(transfer.address);
    if (!can_inject(transfer.buffers)) {
        return -FI_EMSGSIZE;
    }
    if (port_->inject(peer, label_of(transfer), transfer.buffers)) [[likely]] {
        count(FI_SEND, true);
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
    const uint64_t allowed = transfer.kind == FI_TAGGED ? tagged_receive_flags : receive_flags;
    const uint64_t flags = transfer.flags.value_or(receiving_.default_flags & allowed);
    if (!receiving_.is_ready) {
        return -FI_EOPBADSTATE;
    }
    if ((flags & ~allowed) != 0 || (flags & peek_flags) == FI_DISCARD ||
        (flags & peek_flags) == peek_flags) {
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
    if (const int error = is_directed ? reach(transfer.address, true) : 0) {
        return error;
    }
    const msg::Pattern pattern{is_directed ? peer_at(transfer.address) : msg::any_peer,
                               transfer.tag, transfer.ignore, channel_of(transfer)};
    if ((flags & FI_CLAIM) != 0 && claims_.contains(transfer.context)) {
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
    if ((flags & FI_MULTI_RECV) != 0) {
        return receive_many(transfer, pattern, flags);
    }
    Operation& operation = start(transfer.kind | FI_RECV, transfer.context, flags);
    operation.ticket = port_->receive(pattern, transfer.buffers, finisher(operation));
    return 0;
}

ssize_t Endpoint::receive_many(const Transfer& transfer, const msg::Pattern& pattern,
                               uint64_t flags) {
    if (transfer.buffers.size() != 1) {
        return -FI_EINVAL;
    }
    Operation& operation = start(FI_MSG | FI_RECV | FI_MULTI_RECV, transfer.context, flags);
    operation.shared_buffer = static_cast<char*>(transfer.buffers[0].iov_base);
    operation.ticket =
        port_->receive_many(pattern, transfer.buffers[0], min_multi_recv_, finisher(operation));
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
    Operation& operation = start(transfer.kind | FI_RECV, transfer.context, flags);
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
