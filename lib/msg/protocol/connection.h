// Makes the wire reliable between two endpoints. Records (see frame.h) arrive once and in order,
// and bulk frames once in any order. It does not interpret either.
#pragma once

#include <deque>

#include "core.h"
#include "receive_window.h"
#include "send_window.h"

namespace mlxq::msg {

// A peer that is silent for this many ticks of its watchdog has failed.
constexpr unsigned ticks_to_timeout = 16;

// One bulk frame of a rendezvous. It is read from the send's own buffers each time that it is sent.
struct Piece {
    Ticket send;
    Placement placement;
    uint16_t size;
};

class Connection {
public:
    Connection(Core& core, PeerId peer, const BusinessCard& remote, Allowance granted);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    PeerId peer() const { return peer_; }
    uint32_t remote_number() const { return remote_number_; }
    bool is_open() const { return remote_number_ != 0; }
    size_t fragment_size() const { return fragment_size_; }
    bool has_short_headers() const { return remote_slot_ != 0; }

    void open(uint32_t remote_number) { remote_number_ = remote_number; }
    void greet(Kind kind);

    // Sending. Queued replies take any room before new records do.
    bool has_room_for_record();
    bool has_room_for_piece() const { return pieces_.has_room(); }
    // Queues a record of a message, and returns where its payload goes. `waiter` names a send that
    // completes when the record is acknowledged.
    std::byte* push(const Record& record, size_t payload_size, Ticket waiter = {});
    void push(const Piece& piece) { pieces_.push() = piece; }
    // Queues a protocol reply, with a copy of any payload. If it has to wait for credit, it goes
    // ahead of all messages.
    void reply(const Record& record) {
        replies_.push_back({record, {record.payload.begin(), record.payload.end()}});
    }
    // Sends what is due. False if the wire was busy.
    bool transmit();
    bool transmit_records();
    bool report(Flags flags = {});

    bool is_settled() const { return replies_.empty() && records_.size() + pieces_.size() == 0; }
    bool owes_report() const { return owes_report_ || core_.now >= acknowledge_at_; }
    bool may_lose_messages() const { return records_.awaits(last_message_) && has_messages_; }
    unsigned probes() const { return records_.probes(); }
    unsigned count_stall() { return std::max(records_.count_stall(), pieces_.count_stall()); }

    // Receiving. Each of these returns false for a frame that it refuses, and counts that frame.
    bool is_addressed_by(const Address& source, const Frame& frame) const;
    bool read_acknowledgements(const Frame& frame);
    // Whether the frame is not a duplicate. A new and valid frame must then be passed to
    // accept_piece() or accept_record().
    bool is_new(Lane lane, const Frame& frame);
    void accept_piece(const Frame& frame);
    void grant_control_credits();
    void grant_bulk_credits(bool is_cleared);
    // Calls `deliver` for the frame's record and for any later ones that were waiting for it. A
    // record that is out of order is kept for later.
    void accept_record(const Frame& frame, const auto& deliver) {
        ReceiveWindow& window = arrived_[control_lane];
        if (frame.header.sequence != window.awaited()) {
            keep_early(frame);
            return;
        }
        window.add(frame.header.sequence);
        window.pass();
        deliver(frame.record);
        while (window.has_awaited()) {
            FragmentPool::Pointer& early = early_[window.pass() % control_span];
            Record record;
            Record::parse(early->contents(), record);
            deliver(record);
            release_early(early);
        }
        weigh_promotion();
    }

    Time deadline() const;
    void expire();
    // Makes a delayed acknowledgement due at once, for when the next chance to send is far off.
    void hasten_acknowledgement() { acknowledge_at_ = acknowledge_at_ == never ? never : Time(); }

private:
    struct Unacknowledged {
        FragmentPool::Pointer fragment;
        Ticket waiter;  // The send, if any, that completes when this is acknowledged.
        bool is_message;
    };

    struct Reply {
        Record record;
        std::vector<std::byte> payload;
    };

    Fragment& push_fragment(const Record& record, Ticket waiter, bool is_message);
    void push_replies();
    Header header(Kind kind, uint8_t flags) const;
    bool send_frame(Lane lane, const auto& header, size_t body_size, const auto& fill);
    bool send_record(uint32_t sequence, const Unacknowledged& item, uint8_t attempt,
                     bool is_urgent);
    bool send_piece(uint32_t sequence, const Piece& piece, uint8_t attempt, bool is_urgent);

    void keep_early(const Frame& frame);
    void release_early(FragmentPool::Pointer& early);
    void weigh_promotion();
    void demote();

    Core& core_;
    const PeerId peer_;
    const Address address_;
    const bool is_wired_;
    const size_t fragment_size_;
    const uint8_t crc_flag_;
    const Greeting greeting_;
    uint32_t number_;
    uint32_t remote_number_ = 0;
    unsigned hellos_ = 0;
    Time hello_at_;

    RoundTrip round_trip_;
    SendWindow<Unacknowledged, control_span> records_;
    SendWindow<Piece, bulk_span> pieces_;
    std::deque<Reply> replies_;
    uint32_t last_message_ = 0;  // The sequence number of the last record of a message.
    bool has_messages_ = false;  // Whether that record may still be unacknowledged.
    uint8_t remote_slot_ = 0;

    std::array<ReceiveWindow, 2> arrived_;
    std::array<FragmentPool::Pointer, control_span> early_;
    unsigned ordinary_credits_ = 0;  // Its part of the core's `control_credits`.
    uint16_t control_credits_ = 0;
    uint16_t bulk_credits_ = 0;
    Time acknowledge_at_ = never;
    // A report is due, and a header's acknowledgement will not do instead.
    bool owes_report_ = false;

    uint8_t slot_ = 0;
    unsigned recent_records_ = 0;
    Time recent_since_;
};

}  // namespace mlxq::msg
