// The messages from one peer: matches each, or keeps it, and fills its receive.
#pragma once

#include "connection.h"

namespace mlxq::msg {

class Inbox {
public:
    Inbox(Core& core, PeerId peer) : core_(core), peer_(peer) {}

    // What a new connection may add to the messages that are still here.
    Allowance allowance() const;
    void attach(Connection& connection);
    void detach(Status status);

    // Notes a posted receive that names this peer.
    void expect(Request& receive) { expected_.append(receive, receive.link); }
    void fail_expected(Status status);
    // Gives a message that waited, and is out of the unexpected queue, to a receive.
    void hand_over(Arrival& arrival, Request& receive);

    // From now on, a rendezvous that finds no receive is refused.
    void refuse_offers();
    // The connection's last record is sent: the peer will end its offers by itself.
    void fall_silent() { mode_ = Mode::silent; }

    // Each is false if the frame breaks the protocol.
    bool on_record(const Record& record);
    bool on_piece(const Frame& frame);

    bool is_busy() const { return !filling_.empty(); }
    bool is_waiting() const {
        return is_busy() || !expected_.empty() || partial_receive_ != nullptr;
    }

private:
    enum class Mode : uint8_t { open, refusing, silent };

    bool on_message(const Record& record);
    bool on_more(Bytes payload);
    void on_withdraw(Ticket offer);
    void keep(const Envelope& envelope, const Record& record);
    void start(Request& receive, const Envelope& envelope, Ticket offer, Bytes payload);
    void complete(Request& receive);
    void discard(Arrival& arrival);
    void release(const Envelope& envelope, Ticket offer);

    Core& core_;
    const PeerId peer_;
    Connection* connection_ = nullptr;
    Mode mode_ = Mode::silent;
    Label last_label_;
    List<Request> expected_;
    List<Request> filling_;
    std::unordered_map<Ticket, Arrival*> offers_;

    // The packetized message under way is in one of these.
    Request* partial_receive_ = nullptr;
    Arrival* partial_arrival_ = nullptr;

    Allowance held_;        // By messages that are not matched.
    Allowance unreleased_;  // By those that are, while the peer has not been told.
};

}  // namespace mlxq::msg
