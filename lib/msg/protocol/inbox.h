// The messages from one peer. Each is matched to a receive or kept as unexpected. An offer is a
// rendezvous request, whose payload is still with the sender.
#pragma once

#include "connection.h"

namespace mlxq::msg {

class Inbox {
public:
    Inbox(Core& core, PeerId peer) : core_(core), peer_(peer) {}

    // The allowance for a new connection.
    Allowance promise();
    // Tells the peer that it may send more, once that is worth a record.
    void top_up();
    bool is_starved() const { return promised_.messages == 0; }
    void attach(Connection& connection);
    void detach(Status status);

    // Notes a posted receive that names this peer.
    void expect(Request& receive) { expected_.append(receive, receive.link); }
    void fail_expected(Status status);
    // Gives an unexpected message to a receive. The caller has removed it from the matcher.
    void hand_over(Arrival& arrival, Request& receive);
    // Gives a receive the payload that has come, or clears the offer to send it.
    void start(Request& receive, const Envelope& envelope, Ticket offer, Bytes payload);

    // From now on, a rendezvous that finds no receive is refused.
    void refuse_offers();
    // Called once the closing record is queued. No reply may follow that, and the peer fails its
    // own offers.
    void fall_silent() { mode_ = Mode::silent; }

    // Each is false if the frame breaks the protocol.
    bool on_record(const Record& record);
    bool on_piece(const Frame& frame);

    bool is_busy() const { return !filling_.empty(); }
    bool has_messages() const { return held_.messages != 0; }
    bool is_empty() const { return !has_messages() && !is_waiting(); }
    bool is_waiting() const {
        return is_busy() || !expected_.empty() || partial_receive_ != nullptr;
    }

private:
    enum class Mode : uint8_t { open, refusing, silent };

    bool on_message(const Record& record);
    bool on_more(Bytes payload);
    void on_withdraw(Ticket offer);
    void keep(const Envelope& envelope, const Record& record);
    void complete(Request& receive);
    void discard(Arrival& arrival);
    Allowance deserved() const;
    Allowance due(Allowance deserved) const;
    void allow(Allowance more);
    void release(Allowance freed);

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

    Allowance held_;      // Held by messages that are not yet matched.
    Allowance promised_;  // What the peer has been allowed, and has not yet used.
};

}  // namespace mlxq::msg
