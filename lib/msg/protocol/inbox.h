// The messages from one peer. Each is matched to a receive or kept as unexpected. An offer is a
// rendezvous request, whose payload is still with the sender.
#pragma once

#include "connection.h"

namespace mlxq::msg {

class Inbox {
public:
    Inbox(Core& core, PeerId peer) : core_(core), peer_(peer) {}

    // The allowance for a new connection: the limits, less what unexpected messages still hold.
    Allowance allowance() const;
    void attach(Connection& connection);
    void detach(Status status);

    // Notes a posted receive that names this peer.
    void expect(Request& receive) { expected_.append(receive, receive.link); }
    void fail_expected(Status status);
    // Gives an unexpected message to a receive. The caller has removed it from the matcher.
    void hand_over(Arrival& arrival, Request& receive);

    // From now on, a rendezvous that finds no receive is refused.
    void refuse_offers();
    // Called once the closing record is queued. No reply may follow that, and the peer fails its
    // own offers.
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

    Allowance held_;        // Held by messages that are not yet matched.
    Allowance unreleased_;  // Freed by matches that the peer has not yet been told of.
};

}  // namespace mlxq::msg
