#include "target.h"

namespace mlxq::msg {
namespace {

// While this many notices wait for the program, further writes with data wait for their answers.
constexpr size_t max_notices = 4096;

void answer(Connection& connection, Ticket initiator, Bytes results) {
    do {
        const Bytes part = results.first(std::min(results.size(), connection.fragment_size()));
        connection.reply({.op = Op::answer, .send = initiator, .payload = part});
        results = results.subspan(part.size());
    } while (!results.empty());
}

}  // namespace

[[gnu::noinline]] bool Target::on_record(Connection& connection, const Record& record) {
    Bytes operands = record.payload;
    if (!partial_) {
        if (operands.size() < sizeof access_) {
            return false;
        }
        std::memcpy(&access_, operands.data(), sizeof access_);
        operands = operands.subspan(sizeof access_);
        operands_.clear();
    }
    if (!access_.is_valid() || record.send == Ticket() ||
        record.send != partial_.value_or(record.send) ||
        operands.size() > access_.operand_size() - operands_.size()) {
        return false;
    }
    if (operands.size() < access_.operand_size()) {
        operands_.insert(operands_.end(), operands.begin(), operands.end());
        operands = operands_;
    }
    partial_ = record.send;
    if (operands.size() == access_.operand_size()) {
        partial_.reset();
        serve(connection, record.send, operands);
    }
    return true;
}

void Target::serve(Connection& connection, Ticket initiator, Bytes operands) {
    const auto memory = core_.regions.find(access_);
    ++(memory ? core_.counters.accesses_served : core_.counters.accesses_denied);
    if (!memory) {
        if (access_.is_long() && access_.writes()) {
            connection.reply({.op = Op::dropped, .send = initiator});
        }
        connection.reply({.op = Op::denied, .send = initiator});
    } else if (!access_.is_long()) {
        const Bytes results = core_.regions.apply(access_, *memory, operands);
        if (access_.has_data != 0 && access_.verb == Access::Verb::write) {
            core_.finish(new_service(initiator, {}), Status::ok);
            answer_served(connection);
        } else {
            answer(connection, initiator, results);
        }
    } else {
        Request& service = new_service(initiator, *memory);
        core_.services.append(service, service.pattern_link);
        if (access_.writes()) {
            inbox_.start(service, Envelope(service.result), initiator, {});
        } else {
            outbox_.await_clearance(service);
            connection.reply({.op = Op::source, .send = service.handle, .receive = initiator});
        }
    }
}

Request& Target::new_service(Ticket initiator, std::span<const iovec> memory) {
    Request& service = core_.new_request(Request::Role::service, memory, {});
    service.access = access_;
    service.remote = initiator;
    service.afterwards = &served_;
    service.describe(peer_, access_.has_data != 0 ? Label{.data = access_.data} : Label{},
                     access_.size);
    return service;
}

[[gnu::noinline]] void Target::answer_served(Connection& connection) {
    while (Request* service = served_.front()) {
        service->pattern_link.leave();
        const bool took_effect = !service->is_revoked && service->result.status == Status::ok;
        if (took_effect && service->result.label.data && core_.on_write) {
            if (core_.notices == max_notices) {
                return;
            }
            ++core_.notices;
            service->callback = core_.on_write;
        }
        connection.reply({.op = took_effect ? Op::answer : Op::denied, .send = service->remote});
        core_.finish(*service, Status::ok);
    }
}

void Target::detach() {
    partial_.reset();
    while (Request* service = served_.front()) {
        service->pattern_link.leave();
        core_.finish(*service, Status::cancelled);
    }
}

}  // namespace mlxq::msg
