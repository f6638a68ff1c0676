#include "initiator.h"

namespace mlxq::msg {
namespace {

// This bounds the results and services that one peer makes a target hold.
constexpr unsigned max_begun_accesses = 64;

}  // namespace

[[gnu::noinline]] void Initiator::fill(Connection& connection, bool may_begin) {
    while (connection.has_room_for_record()) {
        if (!sending_.empty()) {
            push(connection, *sending_.front(), false);
        } else if (may_begin && has_backlog() && begun_ < max_begun_accesses) {
            ++begun_;
            push(connection, *backlog_.front(), true);
        } else {
            break;
        }
    }
}

void Initiator::push(Connection& connection, Request& request, bool is_first) {
    const Access& access = request.access;
    const size_t head = is_first ? sizeof access : 0;
    const size_t size =
        std::min(access.operand_size() - request.moved, connection.fragment_size() - head);
    std::byte* payload = connection.push({.op = Op::access, .send = request.handle}, head + size);
    request.buffers.read(request.moved, is_first ? put(payload, access) : payload, size);
    request.moved += size;

    if (access.is_long() && access.writes()) {
        request.afterwards = &answering_;
        outbox_.await_clearance(request);
    } else if (request.moved < access.operand_size()) {
        request.state = Request::State::sending;
        sending_.append(request, request.link);
    } else {
        request.state = Request::State::answering;
        answering_.append(request, request.link);
    }
}

[[gnu::noinline]] bool Initiator::on_record(const Record& record, PeerId peer) {
    Request* request = core_.requests.find(record.op == Op::source ? record.receive : record.send);
    if (request == nullptr || request->role != Request::Role::access ||
        request->state != Request::State::answering || request->result.peer != peer) {
        return false;
    }
    if (record.op == Op::answer) {
        return on_answer(*request, record.payload);
    }
    if (record.op == Op::denied) {
        request->result.received = 0;
        end(*request, Status::denied);
        return true;
    }
    const Access& access = request->access;
    if (!access.is_long() || !access.reads() || request->moved > 0 || record.send == Ticket()) {
        return false;
    }
    request->afterwards = &answering_;
    inbox_.start(*request, {peer, {}, access.size}, record.send, {});
    return true;
}

bool Initiator::on_answer(Request& access, Bytes results) {
    size_t& received = access.result.received;
    if (access.moved != access.buffers.size() ||
        (!results.empty() && received + results.size() > access.results.size())) {
        return false;
    }
    access.results.write(received, results);
    received += results.size();
    if (received >= access.results.size()) {
        end(access, Status::ok);
    }
    return true;
}

void Initiator::end(Request& access, Status status) {
    --begun_;
    core_.finish(access, status);
}

void Initiator::fail_begun(Status status) {
    for (List<Request>* list : {&answering_, &sending_}) {
        while (Request* access = list->front()) {
            end(*access, status);
        }
    }
}

}  // namespace mlxq::msg
