// One peer's accesses to this endpoint's memory. initiator.h shows the exchanges.
#pragma once

#include "inbox.h"
#include "outbox.h"

namespace mlxq::msg {

class Target {
public:
    Target(Core& core, PeerId peer, Inbox& inbox, Outbox& outbox)
        : core_(core), peer_(peer), inbox_(inbox), outbox_(outbox) {}

    // False if the record breaks the protocol.
    bool on_record(Connection& connection, const Record& record);
    // Answers for the services that have moved their data, if their notices have room.
    void answer_served(Connection& connection);
    // The inbox and the outbox must have given their services up.
    void detach();

    bool owes_answers() const { return !served_.empty(); }

private:
    void serve(Connection& connection, Ticket initiator, Bytes operands);
    Request& new_service(Ticket initiator, std::span<const iovec> memory);

    Core& core_;
    const PeerId peer_;
    Inbox& inbox_;
    Outbox& outbox_;
    Access access_;  // The latest to begin.
    // While some of its operands are still to come: its ticket, and those that are here.
    std::optional<Ticket> partial_;
    std::vector<std::byte> operands_;
    List<Request> served_;
};

}  // namespace mlxq::msg
