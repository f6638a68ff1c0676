#include "inbox.h"

namespace mlxq::msg {
namespace {

using State = Request::State;

// The totals for all peers, as multiples of the settings for one.
constexpr size_t total_bytes_factor = 32;
constexpr size_t total_messages_factor = 2;
// The peers divide this multiple of the bytes among them before they have sent anything. A sender
// that lacks bytes turns to rendezvous, so its share must be there in advance.
constexpr size_t shared_bytes_factor = 4;
// A sender that lacks messages only waits, so it starts with few. It gets the least even beyond the
// total, so that no peer can be shut out by the others.
constexpr size_t first_messages = 1024;
constexpr size_t least_messages = 64;

size_t excess(size_t one, size_t other) {
    return one - std::min(one, other);
}

// What a message takes of its sender's allowance.
Allowance cost_of(const Envelope& envelope, Ticket offer) {
    return {offer != Ticket() ? 0 : allowance_bytes(envelope.size), 1};
}

}  // namespace

// An allowance grows with what the peer leaves unmatched, and shrinks again as that is matched.
Allowance Inbox::deserved() const {
    const Settings& settings = core_.settings;
    const size_t share = shared_bytes_factor * settings.unexpected_bytes /
                         std::max<size_t>(core_.connections.size(), 1);
    return {static_cast<uint32_t>(
                std::min<size_t>(settings.unexpected_bytes, share + 2 * size_t{held_.bytes})),
            static_cast<uint32_t>(std::min<size_t>(settings.unexpected_messages,
                                                   first_messages + 2 * size_t{held_.messages}))};
}

// What the peer lacks of that, as far as the totals have room.
Allowance Inbox::due(Allowance deserved) const {
    const Settings& settings = core_.settings;
    const size_t messages = held_.messages + promised_.messages;
    const size_t free_bytes =
        excess(total_bytes_factor * settings.unexpected_bytes, core_.allowed_bytes);
    const size_t free_messages = std::max(
        excess(total_messages_factor * settings.unexpected_messages, core_.allowed_messages),
        excess(least_messages, messages));
    return {static_cast<uint32_t>(
                std::min(excess(deserved.bytes, held_.bytes + promised_.bytes), free_bytes)),
            static_cast<uint32_t>(std::min(excess(deserved.messages, messages), free_messages))};
}

void Inbox::allow(Allowance more) {
    promised_ += more;
    core_.allowed_bytes += more.bytes;
    core_.allowed_messages += more.messages;
}

void Inbox::release(Allowance freed) {
    core_.allowed_bytes -= freed.bytes;
    core_.allowed_messages -= freed.messages;
}

Allowance Inbox::promise() {
    allow(due(deserved()));
    return promised_;
}

void Inbox::top_up() {
    const Allowance whole = deserved();
    const Allowance more = due(whole);
    if (mode_ != Mode::silent &&
        (more.bytes > whole.bytes / 4 || more.messages > (is_starved() ? 0 : whole.messages / 4))) {
        allow(more);
        connection_->reply({.op = Op::release, .allowance = more});
    }
}

void Inbox::attach(Connection& connection) {
    connection_ = &connection;
    mode_ = Mode::open;
}

// Messages that will never be whole stay in the queue, so that their receives learn of it.
void Inbox::detach(Status status) {
    connection_ = nullptr;
    mode_ = Mode::silent;
    release(std::exchange(promised_, {}));
    core_.bulk_senders -= is_busy() ? 1 : 0;
    core_.finish_all(filling_, status);
    if (partial_receive_ != nullptr) {
        core_.finish(*std::exchange(partial_receive_, nullptr), status);
    }
    if (partial_arrival_ != nullptr) {
        std::exchange(partial_arrival_, nullptr)->status = status;
    }
    for (const auto& [offer, arrival] : std::exchange(offers_, {})) {
        arrival->status = status;
    }
}

void Inbox::fail_expected(Status status) {
    while (Request* receive = expected_.front()) {
        core_.unpost_and_finish(*receive, status);
    }
}

void Inbox::refuse_offers() {
    mode_ = std::max(mode_, Mode::refusing);
    for (const auto& [offer, arrival] : std::exchange(offers_, {})) {
        connection_->reply({.op = Op::dropped, .send = offer});
        if (arrival->link.is_listed()) {
            core_.matcher.remove(*arrival);
            discard(*arrival);
        } else {
            arrival->status = Status::cancelled;
        }
    }
}

bool Inbox::on_record(const Record& record) {
    if (record.op == Op::withdraw) {
        on_withdraw(record.send);
        return true;
    }
    const bool is_partial = partial_receive_ != nullptr || partial_arrival_ != nullptr;
    return record.op == Op::more ? is_partial && on_more(record.payload)
                                 : !is_partial && on_message(record);
}

bool Inbox::on_message(const Record& record) {
    if (record.label) {
        last_label_ = *record.label;
    }
    const Envelope envelope{peer_, last_label_,
                            record.op == Op::eager ? record.payload.size() : record.size};
    const bool is_offer = record.op == Op::request;
    if (is_starved() ||
        (is_offer ? record.send == Ticket() || offers_.contains(record.send)
                  : envelope.size > std::max<size_t>(promised_.bytes, max_inject_size))) {
        return false;
    }
    if (is_offer && mode_ == Mode::silent) {
        return true;
    }
    const Allowance cost = cost_of(envelope, record.send);
    promised_ -= cost;
    if (Request* receive = core_.matcher.take_receive(envelope)) {
        start(receive->is_shared ? core_.take_portion(*receive, envelope.size) : *receive, envelope,
              record.send, record.payload);
        release(cost);
    } else if (is_offer && mode_ == Mode::refusing) {
        connection_->reply({.op = Op::dropped, .send = record.send});
        release(cost);
    } else {
        keep(envelope, record);
    }
    // This is on the path of every small message, so only some of those look at the allowance.
    if (cost.bytes > 0 || promised_.messages % 16 == 0) {
        top_up();
    }
    return true;
}

void Inbox::keep(const Envelope& envelope, const Record& record) {
    Arrival& arrival = core_.arrivals.take();
    arrival.envelope = envelope;
    arrival.status = Status::ok;
    arrival.offer = record.send;
    if (record.op == Op::request) {
        offers_.emplace(arrival.offer, &arrival);
    } else {
        arrival.payload.reserve(envelope.size);
        arrival.payload.assign(record.payload.begin(), record.payload.end());
        partial_arrival_ = record.op == Op::first ? &arrival : nullptr;
    }
    const Allowance cost = cost_of(envelope, arrival.offer);
    held_ += cost;
    core_.counters.unexpected_bytes += cost.bytes;
    core_.matcher.add(arrival);
}

void Inbox::discard(Arrival& arrival) {
    const Allowance cost = cost_of(arrival.envelope, arrival.offer);
    held_ -= cost;
    core_.counters.unexpected_bytes -= cost.bytes;
    release(cost);
    top_up();
    arrival.payload = std::vector<std::byte>();
    core_.arrivals.give_back(arrival);
}

void Inbox::hand_over(Arrival& arrival, Request& receive) {
    if (arrival.status != Status::ok) {
        receive.describe(peer_, arrival.envelope.label, arrival.envelope.size);
        core_.finish(receive, arrival.status);
    } else {
        offers_.erase(arrival.offer);
        partial_arrival_ = partial_arrival_ == &arrival ? nullptr : partial_arrival_;
        start(receive, arrival.envelope, arrival.offer, arrival.payload);
    }
    discard(arrival);
}

void Inbox::start(Request& receive, const Envelope& envelope, Ticket offer, Bytes payload) {
    receive.link.leave();
    receive.describe(envelope.peer, envelope.label, envelope.size);
    receive.wanted = std::min(envelope.size, receive.buffers.size());
    receive.remote = offer;
    receive.buffers.write(0, payload);
    receive.moved = payload.size();

    if (offer != Ticket() && receive.wanted > 0) {
        core_.bulk_senders += is_busy() ? 0 : 1;
        receive.state = State::filling;
        filling_.append(receive, receive.link);
        connection_->reply(
            {.op = Op::clear, .send = offer, .size = receive.wanted, .receive = receive.handle});
    } else if (offer == Ticket() && receive.moved < envelope.size) {
        receive.state = State::assembling;
        partial_receive_ = &receive;
    } else {
        complete(receive);
    }
}

void Inbox::complete(Request& receive) {
    if (receive.remote != Ticket()) {
        connection_->reply({.op = Op::done, .send = receive.remote});
    }
    receive.result.received = receive.wanted;
    core_.finish(receive, receive.wanted < receive.result.size ? Status::truncated : Status::ok);
}

bool Inbox::on_more(Bytes payload) {
    if (partial_arrival_ != nullptr) {
        std::vector<std::byte>& kept = partial_arrival_->payload;
        const size_t rest = partial_arrival_->envelope.size - kept.size();
        if (payload.size() > rest) {
            return false;
        }
        kept.insert(kept.end(), payload.begin(), payload.end());
        partial_arrival_ = payload.size() < rest ? partial_arrival_ : nullptr;
        return true;
    }
    Request& receive = *partial_receive_;
    if (payload.size() > receive.result.size - receive.moved) {
        return false;
    }
    receive.buffers.write(receive.moved, payload);
    receive.moved += payload.size();
    if (receive.moved == receive.result.size) {
        partial_receive_ = nullptr;
        complete(receive);
    }
    return true;
}

// A message that the program has claimed counts as matched, so it cannot be withdrawn.
void Inbox::on_withdraw(Ticket offer) {
    const auto found = offers_.find(offer);
    if (found != offers_.end() && found->second->link.is_listed()) {
        Arrival& arrival = *found->second;
        offers_.erase(found);
        connection_->reply({.op = Op::dropped, .send = offer});
        core_.matcher.remove(arrival);
        discard(arrival);
    }
}

bool Inbox::on_piece(const Frame& frame) {
    const auto [ticket, offset] = frame.head<Placement>();
    const Bytes payload = frame.body.subspan(sizeof(Placement));
    Request* receive = core_.requests.find(ticket);
    if (receive == nullptr || receive->state != State::filling || receive->result.peer != peer_ ||
        payload.empty() || offset > receive->wanted ||
        payload.size() > receive->wanted - std::max(offset, receive->moved)) {
        return false;
    }
    receive->buffers.write(offset, payload);
    receive->moved += payload.size();
    if (receive->moved == receive->wanted) {
        complete(*receive);
        core_.bulk_senders -= is_busy() ? 0 : 1;
    }
    return true;
}

}  // namespace mlxq::msg
