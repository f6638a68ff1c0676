// This endpoint's accesses to one peer's memory. Each is sent as records, which the connection
// delivers once and in order, so an atomic takes effect once however often its frames are sent.
//
//   short:       access ->  <- answer
//   long write:  access ->  <- clear   bulk data ->  <- done   <- answer
//   long read:   access ->  <- source  clear ->  <- bulk data  done ->  <- answer
//
// The answer comes last, so a complete access means that the target has let go of its memory.
#pragma once

#include "inbox.h"
#include "outbox.h"

namespace mlxq::msg {

class Initiator {
public:
    Initiator(Core& core, Inbox& inbox, Outbox& outbox)
        : core_(core), inbox_(inbox), outbox_(outbox) {}

    void submit(Request& access) { backlog_.append(access, access.link); }
    // Puts what fits into the connection.
    void fill(Connection& connection, bool may_begin);
    // False if the record breaks the protocol.
    bool on_record(const Record& record, PeerId peer);

    void fail_backlog(Status status) { core_.finish_all(backlog_, status); }
    // For when no answer will come. The inbox and the outbox must have given theirs up.
    void fail_begun(Status status);

    bool has_backlog() const { return !backlog_.empty(); }
    bool is_busy() const { return begun_ > 0; }

private:
    void push(Connection& connection, Request& access, bool is_first);
    bool on_answer(Request& access, Bytes results);
    void end(Request& access, Status status);

    Core& core_;
    Inbox& inbox_;
    Outbox& outbox_;
    List<Request> backlog_;
    List<Request> sending_;  // One at most, since the target takes one's operands at a time.
    List<Request> answering_;
    unsigned begun_ = 0;
};

}  // namespace mlxq::msg
