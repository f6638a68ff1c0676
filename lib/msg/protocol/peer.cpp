#include "peer.h"

namespace mlxq::msg {
namespace {

// A silent peer is asked for a sign of life from this tick of the watchdog on.
constexpr unsigned ticks_to_ask = 2;
// The last acknowledgement of a close may be lost after the peer has gone, so closing gives up
// after this many probes.
constexpr unsigned last_probes = 8;

Duration tick_of(const Core& core) {
    return core.patience() / ticks_to_timeout;
}

}  // namespace

[[gnu::noinline]] void Peer::connect() {
    connection_ = std::make_unique<Connection>(core_, id_, business_card_, inbox.promise());
    inbox.attach(*connection_);
    if (closing_.is_wanted) {
        inbox.refuse_offers();
    }
}

[[gnu::noinline]] void Peer::open(const Frame& greeting) {
    last_remote_number_ = greeting.header.from;
    connection_->open(greeting.header.from);
    connection_->read_acknowledgements(greeting);
    outbox.attach(*connection_, greeting.head<Greeting>().allowance);
    silent_ticks_ = 0;
    ++core_.counters.connections_opened;
}

// Both sides may send a hello at once. Each then treats the other's hello as a welcome.
bool Peer::on_hello(const Frame& frame) {
    const uint32_t number = frame.header.from;
    if (!last_remote_number_ || before(*last_remote_number_, number)) {
        if (connection_ && connection_->is_open()) {
            end_or_fail(Status::reset);
        }
        if (!connection_) {
            if (core_.is_leaving) {
                return false;
            }
            connect();
        }
        open(frame);
    } else if (!connection_ || connection_->remote_number() != number) {
        ++core_.counters.stale_frames;
        return true;
    }
    connection_->greet(Kind::welcome);
    return true;
}

void Peer::on_frame(const Frame& frame) {
    const Kind kind = frame.header.kind;
    if (kind == Kind::reset) {
        end_or_fail(Status::reset);
        return;
    }
    if (kind == Kind::welcome && !connection_->is_open()) {
        open(frame);
        return;
    }
    if (!connection_->is_open() || !connection_->read_acknowledgements(frame)) {
        return;
    }
    silent_ticks_ = 0;

    if (kind == Kind::bulk && connection_->is_new(bulk_lane, frame)) {
        if (inbox.on_piece(frame)) {
            connection_->accept_piece(frame);
        } else {
            ++core_.counters.malformed_frames;
        }
    } else if (kind == Kind::control && connection_->is_new(control_lane, frame)) {
        // A record that breaks the protocol makes all later ones meaningless, so the connection is
        // reset.
        bool makes_sense = true;
        connection_->accept_record(
            frame, [&](const Record& record) { makes_sense = makes_sense && on_record(record); });
        if (!makes_sense) {
            ++core_.counters.malformed_frames;
            fail(Status::reset);
        }
    }
}

bool Peer::on_record(const Record& record) {
    if (closing_.is_received) {
        return false;
    }
    switch (record.op) {
    case Op::clear:
    case Op::done:
    case Op::dropped:
    case Op::release:
        return outbox.on_record(record, id_);
    case Op::access:
        // No reply may follow our closing record. On getting that, the peer fails its accesses.
        return closing_.is_sent || target_.on_record(*connection_, record);
    case Op::source:
    case Op::answer:
    case Op::denied:
        return initiator.on_record(record, id_);
    case Op::leave:
        closing_.peer_is_leaving = true;
        failure_ = Status::closed;
        fail_backlog(Status::closed);
        inbox.fail_expected(Status::closed);
        [[fallthrough]];
    case Op::close:
        closing_.is_received = true;
        outbox.fail_offers();
        initiator.fail_begun(Status::closed);
        return true;
    default:
        return inbox.on_record(record);
    }
}

bool Peer::serve() {
    if (!connection_) {
        if (!has_backlog()) {
            return false;
        }
        connect();
    }
    connection_->grant_control_credits();
    connection_->grant_bulk_credits(inbox.is_busy());
    if (inbox.is_starved()) {
        inbox.top_up();  // Other peers may have made room in the totals.
    }
    if (target_.owes_answers()) {
        target_.answer_served(*connection_);
    }
    if (initiator.has_backlog() || initiator.is_busy()) {
        initiator.fill(*connection_, !closing_.has_begun());
    }
    const bool has_more = outbox.fill(!closing_.has_begun()) || target_.owes_answers();
    say_goodbye_when_done();
    if (!connection_->transmit()) {
        return true;
    }
    const bool may_give_up = closing_.peer_is_leaving || core_.is_leaving;
    if (closing_.is_mutual() &&
        (connection_->is_settled() || (may_give_up && connection_->probes() >= last_probes))) {
        connection_->report();
        end(Status::closed);
        return has_backlog();
    }
    return has_more;
}

bool Peer::is_quiet() const {
    return connection_ && connection_->is_settled() && !connection_->owes_report() &&
           outbox.is_empty() && !inbox.is_busy() && !inbox.is_starved() &&
           !initiator.has_backlog() && !target_.owes_answers() && !closing_.is_wanted &&
           !closing_.has_begun();
}

Peer::Attempt Peer::send_at_once(const Label& label, std::span<const iovec> buffers) {
    if (closing_.has_begun() || !outbox.push_at_once(label, buffers)) {
        return Attempt::must_wait;
    }
    return connection_->transmit_records() ? Attempt::sent : Attempt::wire_was_busy;
}

// The closing record is sent only after all messages are acknowledged. Then, if its own
// acknowledgement is lost, no message is in doubt. A side that only answers a close keeps its
// backlog for the next connection.
void Peer::say_goodbye_when_done() {
    const bool is_due = closing_.is_received || (closing_.is_wanted && !has_backlog());
    if (is_due && !closing_.is_sent && connection_->is_open() && !outbox.is_busy() &&
        !inbox.is_busy() && !initiator.is_busy() && !target_.owes_answers() &&
        !connection_->may_lose_messages()) {
        inbox.refuse_offers();
        inbox.fall_silent();
        connection_->reply({.op = core_.is_leaving && !has_backlog() ? Op::leave : Op::close});
        closing_.is_sent = true;
    }
}

void Peer::forget_failure() {
    failure_ = Status::ok;
    has_lost_messages_ = false;
}

void Peer::close() {
    closing_.is_wanted = !is_finished();
    if (core_.is_leaving) {
        watch_at_ = never;  // The watchdog starts again, with shorter ticks.
    }
    if (connection_) {
        inbox.refuse_offers();
    }
}

[[gnu::noinline]] void Peer::end(Status status) {
    if (connection_) {
        has_lost_messages_ |= connection_->may_lose_messages() || outbox.is_busy();
        ended_at_ = core_.now;
        core_.counters.connections_closed += connection_->is_open() ? 1 : 0;
    }
    outbox.detach(status);
    inbox.detach(status);
    initiator.fail_begun(status);
    target_.detach();
    connection_.reset();
    closing_ = {.is_wanted = core_.is_leaving};
}

// Once our closing record is sent, all our messages have arrived. If we expect nothing more either,
// a peer that has forgotten the connection has simply finished, and has not failed.
void Peer::end_or_fail(Status status) {
    closing_.is_sent && (closing_.is_received || core_.is_leaving) ? end(Status::closed)
                                                                   : fail(status);
}

[[gnu::noinline]] void Peer::fail(Status status) {
    ++core_.counters.peer_failures;
    failure_ = status;
    end(status);
    fail_backlog(status);
    inbox.fail_expected(status);
}

void Peer::fail_backlog(Status status) {
    has_lost_messages_ |= has_backlog();
    outbox.fail_backlog(status);
    initiator.fail_backlog(status);
}

// Only `last_remote_number_` tells a late hello from a new one, so it is kept for a while.
bool Peer::may_be_forgotten() const {
    return is_finished() && inbox.is_empty() &&
           (!ended_at_ || core_.now - *ended_at_ > tick_of(core_));
}

void Peer::hasten_acknowledgement() {
    if (connection_) {
        connection_->hasten_acknowledgement();
    }
}

bool Peer::is_awaited() const {
    return inbox.is_waiting() || (probed_ticks_ > 0 && failure_ == Status::ok) ||
           !outbox.is_empty() || initiator.has_backlog() || initiator.is_busy() ||
           (connection_ &&
            (!connection_->is_open() || !connection_->is_settled() || closing_.is_sent));
}

Time Peer::deadline() {
    if (watch_at_ == never && is_awaited()) {
        watch_at_ = core_.now + tick_of(core_);
        silent_ticks_ = 0;
    }
    return std::min(watch_at_, connection_ ? connection_->deadline() : never);
}

void Peer::expire() {
    if (connection_ && !connection_->is_open() && core_.wire.is_unplugged(business_card_.address)) {
        fail(Status::unreachable);
    }
    if (connection_) {
        connection_->expire();
    }
    if (core_.now >= watch_at_) {
        watch();
    }
}

// The watchdog counts ticks and not elapsed time, so that a process that was stopped does not time
// its peers out when it resumes.
void Peer::watch() {
    probed_ticks_ -= probed_ticks_ > 0 ? 1 : 0;
    const unsigned stalls = connection_ ? connection_->count_stall() : 0;
    if (!is_awaited()) {
        watch_at_ = never;
        return;
    }
    const Duration tick = tick_of(core_);
    watch_at_ = std::max(watch_at_, core_.now - tick / 2) + tick;

    if (++silent_ticks_ == ticks_to_ask + 1 || stalls == ticks_to_ask) {
        core_.wire.explain_silence(business_card_.address);
    }
    if (std::max(silent_ticks_, stalls) >= ticks_to_timeout) {
        end_or_fail(Status::unreachable);
        watch_at_ = never;
    } else if (silent_ticks_ >= ticks_to_ask && !connection_) {
        connect();
    } else if (silent_ticks_ >= ticks_to_ask && connection_->is_open()) {
        connection_->report(urgent);
    }
}

}  // namespace mlxq::msg
