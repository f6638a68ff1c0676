// The sends to one peer: picks each one's protocol, and sees it through.
#pragma once

#include "connection.h"

namespace mlxq::msg {

class Outbox {
public:
    explicit Outbox(Core& core) : core_(core) {}

    void attach(Connection& connection, Allowance allowance);
    // Fails the sends that were begun on the connection. The backlog stays for the next connection.
    void detach(Status status);

    void submit(Request& send);
    // Puts a message of up to `max_inject_size` bytes straight into the connection, if it need not
    // wait.
    bool push_at_once(const Label& label, std::span<const iovec> buffers);
    // Takes on a request that has been offered to the peer, and sends its data once that is
    // cleared.
    void await_clearance(Request& send);
    bool cancel(Request& send);
    void fail_backlog(Status status);
    // Fails the sends that wait for a rendezvous, once the peer will match no more.
    void fail_offers();

    // Puts a batch into the connection. True if more would fit.
    bool fill(bool may_begin);
    // False if the record breaks the protocol.
    bool on_record(const Record& record, PeerId peer);

    size_t backlog_size() const { return backlog_size_; }
    // Whether any send that has begun still has records to send or to receive.
    bool is_busy() const;
    bool is_empty() const { return backlog_.empty() && !is_busy() && confirming_.empty(); }

private:
    Record first_record(const Label& label);
    void begin(Request& send);
    void drop(Request& send);
    void push_payload(Request& send, const Record& record);
    void push_piece(Request& send);

    Core& core_;
    Connection* connection_ = nullptr;
    List<Request> backlog_;
    size_t backlog_size_ = 0;
    List<Request> sending_;  // One at most, since its records must follow each other.
    List<Request> confirming_;
    List<Request> offered_;
    List<Request> streaming_;
    List<Request> streamed_;
    Allowance allowance_;
    std::optional<Label> last_label_;
};

}  // namespace mlxq::msg
