#include "connection.h"

namespace mlxq::msg {
namespace {

constexpr unsigned max_shared_fragments = 1024;

size_t fragment_size_between(const BusinessCard& one, const BusinessCard& other) {
    // Shared memory has no MTU.
    return one.address.shares_port_with(other.address)
               ? max_fragment_size
               : std::min(one.fragment_size, other.fragment_size);
}

// Frames between peers on one port never leave the host's memory.
bool needs_crc(const BusinessCard& one, const BusinessCard& other) {
    return (one.crc || other.crc) && !one.address.shares_port_with(other.address);
}

}  // namespace

Connection::Connection(Core& core, PeerId peer, const BusinessCard& remote, Allowance granted)
    : core_(core),
      peer_(peer),
      address_(remote.address),
      is_wired_(!address_.shares_port_with(core.business_card.address)),
      fragment_size_(fragment_size_between(core.business_card, remote)),
      crc_flag_(needs_crc(core.business_card, remote) ? has_crc : 0),
      greeting_{remote.incarnation, granted},
      hello_at_(core.now),
      round_trip_(Duration(core.settings.peer_timeout) / (4 * ticks_to_timeout)),
      records_(round_trip_, core.counters),
      pieces_(round_trip_, core.counters),
      recent_since_(core.now) {
    // Connection numbers rise, which is how a peer tells a new hello from an old one.
    do {
        number_ = ++core.last_connection;
    } while (number_ == 0 || !core.connections.emplace(number_, this).second);
    core.wired_connections += is_wired_ ? 1 : 0;
    core.share_credits();
    grant_control_credits();
}

Connection::~Connection() {
    grant_bulk_credits(false);
    if (slot_ != 0) {
        core_.fast_set[slot_ - 1] = nullptr;
    }
    for (FragmentPool::Pointer& early : early_) {
        if (early) {
            release_early(early);
        }
    }
    core_.connections.erase(number_);
    core_.wired_connections -= is_wired_ ? 1 : 0;
    core_.control_credits -= ordinary_credits_;
    core_.share_credits();
}

Header Connection::header(Kind kind, uint8_t flags) const {
    return {.flags = static_cast<uint8_t>(flags | crc_flag_),
            .kind = kind,
            .to = remote_number_,
            .from = number_,
            .awaited = {arrived_[control_lane].awaited(), arrived_[bulk_lane].awaited()},
            .credits = {control_credits_, bulk_credits_},
            .slot = slot_};
}

bool Connection::send_frame(Lane lane, const auto& header, size_t body_size, const auto& fill) {
    if (!emit(core_.wire, address_, lane, header, body_size, fill)) {
        return false;
    }
    ++core_.counters.frames_sent;
    // Every header acknowledges the control lane. But the peer polls the bulk lane less often, so a
    // bulk frame does not cancel the pending acknowledgement.
    acknowledge_at_ = lane == control_lane ? never : acknowledge_at_;
    return true;
}

[[gnu::noinline]] void Connection::greet(Kind kind) {
    const std::string business_card = core_.business_card.text();
    send_frame(control_lane, header(kind, 0), sizeof greeting_ + business_card.size(),
               [&](std::byte* body) {
                   std::memcpy(put(body, greeting_), business_card.data(), business_card.size());
               });
}

[[gnu::noinline]] bool Connection::report(Flags flags) {
    const Reports reports{arrived_[control_lane].report(), arrived_[bulk_lane].report()};
    if (!send_frame(control_lane, header(Kind::report, flags), sizeof reports,
                    [&](std::byte* body) { put(body, reports); })) {
        return false;
    }
    for (ReceiveWindow& window : arrived_) {
        window.forget_latest();
    }
    owes_report_ = false;
    return true;
}

Fragment& Connection::push_fragment(const Record& record, Ticket waiter, bool is_message) {
    FragmentPool::Pointer fragment = core_.fragments.take();
    fragment->size = record.write_head(fragment->bytes.data()) - fragment->bytes.data();
    return *(records_.push() = {std::move(fragment), waiter, is_message}).fragment;
}

void Connection::push_replies() {
    for (; !replies_.empty() && records_.has_room(); replies_.pop_front()) {
        const auto& [record, payload] = replies_.front();
        Fragment& fragment = push_fragment(record, {}, false);
        std::ranges::copy(payload, fragment.bytes.begin() + fragment.size);
        fragment.size += payload.size();
    }
}

bool Connection::has_room_for_record() {
    push_replies();
    return records_.has_room();
}

std::byte* Connection::push(const Record& record, size_t payload_size, Ticket waiter) {
    last_message_ = records_.next();
    has_messages_ = true;
    Fragment& fragment = push_fragment(record, waiter, true);
    return fragment.bytes.data() + std::exchange(fragment.size, fragment.size + payload_size);
}

bool Connection::send_record(uint32_t sequence, const Unacknowledged& item, uint8_t attempt,
                             bool is_urgent) {
    const Bytes body = item.fragment->contents();
    const auto fill = [&](std::byte* to) { std::memcpy(to, body.data(), body.size()); };
    const uint8_t flags = is_urgent || item.waiter != Ticket() ? urgent : 0;

    // A short header says nothing of the bulk lane. A reply may be a clear-to-send, which must come
    // with bulk credits, and while the peer holds those, its pieces await acknowledgement.
    if (remote_slot_ == 0 || attempt > 0 || !item.is_message || bulk_credits_ != 0) {
        Header full = header(Kind::control, flags);
        full.sequence = sequence;
        full.attempt = attempt;
        return send_frame(control_lane, full, body.size(), fill);
    }
    const ShortHeader brief{static_cast<uint8_t>(is_short | flags | crc_flag_), remote_slot_,
                            static_cast<uint16_t>(remote_number_), sequence,
                            arrived_[control_lane].awaited()};
    const bool is_sent = send_frame(control_lane, brief, body.size(), fill);
    core_.counters.short_frames_sent += is_sent ? 1 : 0;
    return is_sent;
}

bool Connection::send_piece(uint32_t sequence, const Piece& piece, uint8_t attempt,
                            bool is_urgent) {
    // Once a send has completed, its buffers belong to the caller again and must not be read. The
    // peer has the data by then, so the retransmission carries no payload. A read whose region is
    // concealed goes on with zeros, and is denied in the end.
    Request* send = core_.requests.find(piece.send);
    const size_t size = send != nullptr && send->state == Request::State::cleared ? piece.size : 0;

    Header full = header(Kind::bulk, is_urgent ? 0 : patient);
    full.sequence = sequence;
    full.attempt = attempt;
    return send_frame(bulk_lane, full, sizeof piece.placement + size, [&](std::byte* body) {
        body = put(body, piece.placement);
        if (size > 0 && send->is_revoked) {
            std::memset(body, 0, size);
        } else if (size > 0) {
            send->buffers.read(piece.placement.offset, body, size);
            send->buffers.prefetch(piece.placement.offset + size);
        }
    });
}

bool Connection::transmit_records() {
    return records_.transmit(
        core_.now, [&](uint32_t sequence, const auto& item, uint8_t attempt, bool is_urgent) {
            return send_record(sequence, item, attempt, is_urgent);
        });
}

bool Connection::transmit() {
    if (!is_open()) {
        if (core_.now >= hello_at_) {
            greet(Kind::hello);
            hello_at_ = core_.now + round_trip_.timeout(hellos_++);
        }
        return true;
    }
    push_replies();
    const bool records_went = transmit_records();
    const bool report_went = !owes_report() || report();
    const bool pieces_went = pieces_.transmit(
        core_.now, [&](uint32_t sequence, const Piece& piece, uint8_t attempt, bool is_urgent) {
            return send_piece(sequence, piece, attempt, is_urgent);
        });
    return records_went && report_went && pieces_went;
}

Time Connection::deadline() const {
    return is_open() ? std::min({records_.deadline(), pieces_.deadline(), acknowledge_at_})
                     : hello_at_;
}

void Connection::expire() {
    records_.expire(core_.now);
    pieces_.expire(core_.now);
}

bool Connection::is_addressed_by(const Address& source, const Frame& frame) const {
    const Header& header = frame.header;
    if (!source.is(address_)) {
        ++core_.counters.foreign_frames;
    } else if (crc_flag_ != 0 && !frame.has(has_crc)) {
        ++core_.counters.corrupt_frames;
    } else if (frame.has(is_short)            ? header.to != static_cast<uint16_t>(number_)
               : header.kind == Kind::welcome ? is_open() && header.from != remote_number_
                                              : header.from != remote_number_) {
        ++core_.counters.stale_frames;
    } else {
        return true;
    }
    return false;
}

bool Connection::read_acknowledgements(const Frame& frame) {
    const Header& header = frame.header;
    const bool is_full = !frame.has(is_short);
    if (!records_.could_await(header.awaited[control_lane]) ||
        (is_full && !pieces_.could_await(header.awaited[bulk_lane]))) {
        ++core_.counters.malformed_frames;
        return false;
    }
    const bool is_report = header.kind == Kind::report;
    owes_report_ |= is_report && frame.has(urgent);
    const auto acknowledge = [&](Lane lane, auto& window, const auto& retire) {
        if (is_report) {
            window.read(core_.now, header.awaited[lane], frame.head<Reports>()[lane]);
        }
        window.acknowledge(core_.now, header.awaited[lane], header.credits[lane], is_report,
                           retire);
    };
    acknowledge(control_lane, records_, [&](Unacknowledged& item) {
        item.fragment.reset();
        Request* send = core_.requests.find(item.waiter);
        if (send != nullptr && send->state == Request::State::confirming) {
            core_.finish(*send, Status::ok);
        }
    });
    has_messages_ = may_lose_messages();
    if (is_full) {
        acknowledge(bulk_lane, pieces_, [](const Piece&) {});
        remote_slot_ = header.slot;
    }
    return true;
}

bool Connection::is_new(Lane lane, const Frame& frame) {
    ReceiveWindow& window = arrived_[lane];
    const Header& header = frame.header;
    if (!before(header.sequence,
                window.awaited() + (lane == control_lane ? control_span : bulk_span))) {
        ++core_.counters.malformed_frames;
        return false;
    }
    window.note_latest(header);
    owes_report_ |= header.attempt > 0 || window.has_gaps() || header.sequence != window.awaited();
    const bool may_wait = lane == control_lane ? !frame.has(urgent) : frame.has(patient);
    acknowledge_at_ =
        std::min(acknowledge_at_, core_.now + (may_wait ? acknowledgement_delay : Duration()));

    const bool is_repeated = window.has(header.sequence);
    core_.counters.repeated_frames += is_repeated ? 1 : 0;
    return !is_repeated;
}

void Connection::accept_piece(const Frame& frame) {
    ReceiveWindow& window = arrived_[bulk_lane];
    window.add(frame.header.sequence);
    while (window.has_awaited()) {
        window.pass();
    }
}

void Connection::keep_early(const Frame& frame) {
    FragmentPool::Pointer& early = early_[frame.header.sequence % control_span];
    if (slot_ == 0) {
        if (core_.shared_fragments == max_shared_fragments) {
            ++core_.counters.unbuffered_frames;
            return;
        }
        early = core_.fragments.take();
        ++core_.shared_fragments;
    }
    early->size = frame.body.size();
    std::ranges::copy(frame.body, early->bytes.begin());
    arrived_[control_lane].add(frame.header.sequence);
}

void Connection::release_early(FragmentPool::Pointer& early) {
    if (slot_ == 0) {
        early.reset();
        --core_.shared_fragments;
    }
}

}  // namespace mlxq::msg
