// What a program asks of the engine: messages, and closing.
#include <fmt/core.h>

#include "engine.h"

namespace mlxq::msg {
namespace {

using namespace std::chrono_literals;

// Injected payloads are copies, so this bounds the memory that they take.
constexpr size_t max_backlog_to_inject = 1024;

void check_range(const char* name, uint64_t value, uint64_t least, uint64_t most) {
    if (value < least || value > most) {
        throw Error(fmt::format("{} is {}; set it from {} to {}", name, static_cast<int64_t>(value),
                                least, most));
    }
}

}  // namespace

const char* describe(Status status) {
    switch (status) {
    case Status::ok:
        return "success";
    case Status::truncated:
        return "the message is longer than its buffers";
    case Status::cancelled:
        return "the operation was cancelled";
    case Status::closed:
        return "the peer has closed";
    case Status::unreachable:
        return "the peer does not answer: it has died, or the network does not carry its frames";
    case Status::reset:
        return "the peer has restarted, or has given up on this endpoint";
    case Status::denied:
        return "the peer exposes no such memory: check the key, the bounds and the region's rights";
    }
    return "unknown status";
}

void Engine::check(const Settings& settings) {
    const auto milliseconds = [](std::chrono::milliseconds time) { return time.count(); };
    check_range("peer_timeout, in ms,", milliseconds(settings.peer_timeout), 16, milliseconds(24h));
    check_range("background_interval, in ms,", milliseconds(settings.background_interval), 0,
                milliseconds(settings.peer_timeout / 2));
    check_range("packetized_limit", settings.packetized_limit, 0, 1 << 30);
    check_range("unexpected_bytes", settings.unexpected_bytes, 0, 1 << 30);
    check_range("unexpected_messages", settings.unexpected_messages, 1, 1 << 30);
    check_range("max_peers", settings.max_peers, 1, 1 << 30);
    check_range("fast_peers", settings.fast_peers, 0, UINT8_MAX);
    check_range("bulk_interval", settings.bulk_interval, 1, 1024);
}

Engine::Engine(const Settings& settings, const BusinessCard& business_card, Wire& wire,
               Clock& clock)
    : clock_(clock), core_(settings, business_card, wire) {}

Ticket Engine::send(PeerId peer, const Label& label, std::span<const iovec> buffers,
                    Callback callback, Until until) {
    Peer& destination = peer_at(peer);
    return submit(destination, label,
                  core_.new_request(Request::Role::send, buffers, std::move(callback)), until);
}

bool Engine::inject(PeerId peer, const Label& label, std::span<const iovec> buffers) {
    Peer& destination = peer_at(peer);
    const size_t size = size_of(buffers);
    if (size > max_inject_size) {
        throw Error(
            fmt::format("inject takes {} bytes at most, not {}; use send", max_inject_size, size));
    }
    if (core_.is_leaving || destination.failure() != Status::ok ||
        destination.outbox.backlog_size() >= max_backlog_to_inject) {
        return false;
    }
    if (send_at_once(destination, label, buffers)) {
        turn_if_sends_pile_up();
    } else {
        Request& send = core_.new_request(Request::Role::send, {}, {});
        gather(buffers, send.injected.data());
        const iovec copy{send.injected.data(), size};
        send.buffers.assign({&copy, 1});
        submit(destination, label, send, Until::copied);
    }
    return true;
}

Ticket Engine::submit(Peer& peer, const Label& label, Request& send, Until until) {
    const Ticket ticket = send.handle;
    send.until = until;
    send.describe(peer.id(), label, send.buffers.size());
    ++core_.outstanding_sends;
    if (core_.is_leaving || peer.failure() != Status::ok) {
        core_.finish(send, core_.is_leaving ? Status::cancelled : peer.failure());
        return ticket;
    }
    peer.outbox.submit(send);
    serve_now(peer);
    core_.counters.backlogged_sends += peer.outbox.backlog_size() > 0 ? 1 : 0;
    turn_if_sends_pile_up();
    return ticket;
}

void Engine::turn_if_sends_pile_up() {
    if (core_.outstanding_sends > core_.settings.send_threshold) {
        turn();
    }
}

// If there is no message, the caller will wait for the source, so that peer's watchdog must be
// started.
Arrival* Engine::find(const Pattern& pattern) {
    Peer* source = pattern.source != any_peer ? &peer_at(pattern.source) : nullptr;
    Arrival* arrival = core_.matcher.find(pattern);
    if (arrival == nullptr && source != nullptr && !source->is_watched()) {
        make_ready(*source);
    }
    return arrival;
}

Arrival* Engine::look_for(const Pattern& pattern) {
    Arrival* arrival = find(pattern);
    if (arrival == nullptr && pattern.source != any_peer) {
        peers_[pattern.source]->note_probe();
    }
    return arrival;
}

void Engine::hand_over(Arrival& arrival, Request& receive) {
    Peer& peer = *peers_[arrival.envelope.peer];
    peer.inbox.hand_over(arrival, receive);
    serve_now(peer);
}

Ticket Engine::receive(const Pattern& pattern, std::span<const iovec> buffers, Callback callback) {
    Arrival* arrival = find(pattern);
    Request& receive = core_.new_request(Request::Role::receive, buffers, std::move(callback));
    const Ticket ticket = receive.handle;
    if (arrival != nullptr) {
        core_.matcher.remove(*arrival);
        hand_over(*arrival, receive);
        return ticket;
    }
    post(receive, pattern);
    fail_if_hopeless(receive);
    return ticket;
}

Ticket Engine::receive_many(const Pattern& pattern, iovec buffer, size_t least_room,
                            Callback callback) {
    Arrival* arrival = find(pattern);
    // A portion ends when its callback is handed over, so it must have one.
    Request& shared = core_.new_request(
        Request::Role::receive, {&buffer, 1},
        callback ? std::move(callback) : [](const Completion&) {});
    const Ticket ticket = shared.handle;
    shared.is_shared = true;
    shared.wanted = least_room;
    post(shared, pattern);
    for (; arrival != nullptr && shared.state == Request::State::posted; arrival = find(pattern)) {
        core_.matcher.remove(*arrival);
        hand_over(*arrival, core_.take_portion(shared, arrival->envelope.size));
    }
    if (shared.state == Request::State::posted) {
        fail_if_hopeless(shared);
    }
    return ticket;
}

void Engine::post(Request& receive, const Pattern& pattern) {
    receive.describe(pattern.source, {.tag = pattern.tag, .channel = pattern.channel}, 0);
    receive.state = Request::State::posted;
    receive.pattern = pattern;
    core_.matcher.post(receive);
    if (pattern.source != any_peer) {
        peers_[pattern.source]->inbox.expect(receive);
    }
}

void Engine::fail_if_hopeless(Request& receive) {
    const PeerId source = receive.pattern.source;
    if (source != any_peer && peers_[source]->failure() != Status::ok) {
        core_.unpost_and_finish(receive, peers_[source]->failure());
    } else if (core_.is_leaving) {
        core_.unpost_and_finish(receive, Status::cancelled);
    }
}

Ticket Engine::receive(Claim claim, std::span<const iovec> buffers, Callback callback) {
    Arrival* arrival = core_.arrivals.find(claim);
    if (arrival == nullptr || arrival->link.is_listed()) {
        throw Error("there is no such claim; receive each claim once");
    }
    Request& receive = core_.new_request(Request::Role::receive, buffers, std::move(callback));
    const Ticket ticket = receive.handle;
    hand_over(*arrival, receive);
    return ticket;
}

std::optional<Envelope> Engine::probe(const Pattern& pattern) {
    const Arrival* arrival = look_for(pattern);
    return arrival != nullptr ? std::optional(arrival->envelope) : std::nullopt;
}

std::optional<std::pair<Envelope, Claim>> Engine::claim(const Pattern& pattern) {
    Arrival* arrival = look_for(pattern);
    if (arrival == nullptr) {
        return std::nullopt;
    }
    core_.matcher.remove(*arrival);
    return std::pair(arrival->envelope, arrival->handle);
}

bool Engine::cancel(Ticket ticket) {
    Request* request = core_.requests.find(ticket);
    if (request != nullptr && request->state == Request::State::posted) {
        core_.unpost_and_finish(*request, Status::cancelled);
        return true;
    }
    if (request == nullptr || request->role != Request::Role::send) {
        return false;
    }
    Peer& peer = *peers_[request->result.peer];
    const bool is_in_time = peer.outbox.cancel(*request);
    serve_now(peer);
    return is_in_time;
}

bool Engine::take_completion(Callback& callback, Completion& completion) {
    Request* request = core_.finished.front();
    if (request == nullptr) {
        return false;
    }
    callback = std::exchange(request->callback, nullptr);
    completion = request->result;
    completion.has_more = request->portion_of != nullptr && core_.end_portion(*request->portion_of);
    core_.notices -= request->role == Request::Role::service ? 1 : 0;
    request->link.leave();
    core_.requests.give_back(*request);
    return true;
}

void Engine::disconnect(PeerId id) {
    Peer& peer = peer_at(id);
    peer.forget_failure();
    peer.close();
    serve_now(peer);
}

void Engine::leave() {
    core_.is_leaving = true;
    core_.requests.for_each([&](Request& request) {
        if (request.state == Request::State::posted) {
            core_.unpost_and_finish(request, Status::cancelled);
        }
    });
    for (const auto& peer : peers_) {
        peer->close();
        make_ready(*peer);
    }
}

bool Engine::has_left() const {
    return std::ranges::all_of(peers_, &Peer::is_finished);
}

bool Engine::abandon() {
    for (const auto& peer : peers_) {
        if (!peer->is_finished()) {
            peer->fail(Status::cancelled);
        }
    }
    return !has_lost_messages_ && std::ranges::none_of(peers_, &Peer::has_lost_messages);
}

std::vector<std::pair<std::string_view, uint64_t>> Engine::counters() const {
#define X(name) {#name, core_.counters.name},
    return {MLXQ_MSG_COUNTERS(X){"unexpected_messages", core_.matcher.unexpected_count()},
            {"match_steps", core_.matcher.steps()},
            {"fragments_in_use", core_.fragments.in_use()}};
#undef X
}

}  // namespace mlxq::msg
