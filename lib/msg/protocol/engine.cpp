// A round of the engine receives frames, runs the timers that are due, and sends frames. A small
// message passes through many short functions. `flatten` inlines them, which takes a tenth off its
// cost; `noinline`, here and in the classes that this uses, keeps the rare paths out of line.
#include "engine.h"

namespace mlxq::msg {

namespace {

// A program that calls less often than this computes in between, so each call catches up.
constexpr Duration long_absence = std::chrono::microseconds(200);
constexpr unsigned max_catch_up_rounds = 64;

}  // namespace

bool Engine::turn() {
    core_.now = clock_.now();
    if (core_.now - last_round_at_ > long_absence) {
        unsigned rounds = 0;
        while (rounds < max_catch_up_rounds && last_turn()) {
            ++rounds;
        }
        return rounds > 0;
    }
    const bool with_bulk = rounds_to_bulk_ == 0;
    rounds_to_bulk_ = (with_bulk ? core_.settings.bulk_interval : rounds_to_bulk_) - 1;
    return run_round(with_bulk, false);
}

bool Engine::last_turn() {
    core_.now = clock_.now();
    const bool was_busy = run_round(true, true);
    // Any peer with a delayed acknowledgement has an alarm that is due soon, so only those are
    // visited.
    for (const auto& [time, peer] : alarms_) {
        if (time > core_.now + acknowledgement_delay) {
            break;
        }
        peers_[peer]->hasten_acknowledgement();
        make_ready(*peers_[peer]);
    }
    return (!ready_.empty() && run_round(true, true)) || was_busy;
}

bool Engine::run_round(bool with_bulk, bool is_last) {
    last_round_at_ = core_.now;
    const uint64_t sent = core_.counters.frames_sent;
    unsigned received = core_.wire.poll(control_lane, *this, core_.now);
    // While bulk data flows, it also gets each round that the control lane has no use for.
    if (with_bulk || (is_bulk_flowing_ && received == 0)) {
        const unsigned pieces = core_.wire.poll(bulk_lane, *this, core_.now);
        is_bulk_flowing_ = pieces > 0;
        received += pieces;
    }

    while (!alarms_.empty() && alarms_.begin()->first <= core_.now) {
        Peer& peer = *peers_[alarms_.extract(alarms_.begin()).value().second];
        peer.alarm = never;
        peer.expire();
        make_ready(peer);
    }

    if (std::exchange(core_.shares.have_shrunk, false)) [[unlikely]] {
        for (const auto& [number, connection] : core_.connections) {
            make_ready(*peers_[connection->peer()]);
        }
    }

    // The program may be about to answer a lone message, so a quiet sender waits for the next
    // round. So does a peer that becomes ready again while it is served.
    const bool may_answer = !is_last && received == 1 && has_completion();
    List<Peer> round;
    for (Peer* next = ready_.front(); next != nullptr;) {
        Peer& peer = *std::exchange(next, next->ready_link.next());
        if (!may_answer || !peer.is_quiet()) {
            round.append(peer, peer.ready_link);
        }
    }
    while (Peer* peer = round.front()) {
        serve(*peer);
    }
    core_.wire.flush();
    return received > 0 || core_.counters.frames_sent != sent;
}

[[gnu::flatten]] void Engine::serve(Peer& peer) {
    peer.ready_link.leave();
    if (peer.serve()) {
        make_ready(peer);
    }
    set_alarm(peer);
}

void Engine::serve_now(Peer& peer) {
    core_.now = clock_.now();
    serve(peer);
    core_.wire.flush();
}

[[gnu::flatten]] bool Engine::send_at_once(Peer& peer, const Label& label,
                                           std::span<const iovec> buffers) {
    core_.now = clock_.now();
    const Peer::Attempt attempt = peer.send_at_once(label, buffers);
    if (attempt == Peer::Attempt::must_wait) {
        return false;
    }
    core_.wire.flush();
    if (attempt == Peer::Attempt::wire_was_busy) {
        make_ready(peer);
    }
    set_alarm(peer);
    return true;
}

// An alarm is only ever moved earlier. Most deadlines are postponed before they come, and an early
// alarm costs less than moving it each time.
void Engine::set_alarm(Peer& peer) {
    if (const Time deadline = peer.deadline(); deadline < peer.alarm) {
        alarms_.erase({peer.alarm, peer.id()});
        alarms_.emplace(deadline, peer.id());
        peer.alarm = deadline;
    }
}

[[gnu::flatten]] void Engine::on_frame(const Address& source, Bytes bytes) {
    Counters& counters = core_.counters;
    ++counters.frames_received;
    Frame frame;
    const Frame::Verdict verdict = frame.parse(bytes);
    if (verdict == Frame::Verdict::malformed) {
        ++counters.malformed_frames;
    } else if (verdict == Frame::Verdict::corrupt ||
               (core_.business_card.crc && !frame.has(has_crc) &&
                !source.shares_port_with(core_.business_card.address))) {
        ++counters.corrupt_frames;
    } else if (frame.header.kind == Kind::hello) {
        on_hello(source, frame);
    } else if (frame.header.kind >= Kind::inquiry) {
        on_directory_frame(source, frame);
    } else if (const Connection* connection = connection_for(frame); connection == nullptr) {
        ++counters.stale_frames;
        refuse(source, frame);
    } else if (connection->is_addressed_by(source, frame)) {
        Peer& peer = *peers_[connection->peer()];
        peer.on_frame(frame);
        make_ready(peer);
    }
}

Connection* Engine::connection_for(const Frame& frame) const {
    if (frame.has(is_short)) {
        const size_t place = frame.header.slot - 1;
        return place < core_.fast_set.size() ? core_.fast_set[place] : nullptr;
    }
    const auto found = core_.connections.find(frame.header.to);
    return found != core_.connections.end() ? found->second : nullptr;
}

std::optional<BusinessCard> Engine::card_of_sender(const Address& source, Bytes text) {
    const auto business_card =
        BusinessCard::parse({reinterpret_cast<const char*>(text.data()), text.size()});
    if (!business_card || !source.is(business_card->address)) {
        ++(business_card ? core_.counters.foreign_frames : core_.counters.malformed_frames);
        return std::nullopt;
    }
    return business_card;
}

[[gnu::noinline]] void Engine::on_directory_frame(const Address& source, const Frame& frame) {
    if (const auto business_card = card_of_sender(source, frame.body)) {
        directory_.on_frame(frame.header.kind, *business_card);
    }
}

[[gnu::noinline]] void Engine::on_hello(const Address& source, const Frame& frame) {
    const auto business_card = card_of_sender(source, frame.body.subspan(sizeof(Greeting)));
    if (!business_card) {
        return;
    }
    const bool is_for_us = frame.head<Greeting>().incarnation == core_.business_card.incarnation;
    Peer* peer = is_for_us ? find_or_add(*business_card) : nullptr;
    if (peer == nullptr || !peer->on_hello(frame)) {
        ++core_.counters.stale_frames;
        refuse(source, frame);
    }
    if (peer != nullptr) {
        make_ready(*peer);
    }
}

// Sends a reset to a sender that is waiting for an answer on a connection that does not exist. A
// short header lacks the sender's connection number, but its retransmission will have it.
[[gnu::noinline]] void Engine::refuse(const Address& source, const Frame& frame) {
    const Header& header = frame.header;
    if (frame.has(is_short) || header.kind == Kind::reset ||
        (header.kind == Kind::report && !frame.has(urgent))) {
        return;
    }
    const Header reset{.flags = static_cast<uint8_t>(header.flags & has_crc),
                       .kind = Kind::reset,
                       .to = header.from,
                       .from = header.to};
    core_.counters.frames_sent +=
        emit(core_.wire, source, control_lane, reset, 0, [](std::byte*) {}) ? 1 : 0;
}

}  // namespace mlxq::msg
