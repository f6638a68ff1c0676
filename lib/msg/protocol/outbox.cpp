#include "outbox.h"

namespace mlxq::msg {
namespace {

using State = Request::State;

// After this many frames, other peers and the receive queues get a turn.
constexpr unsigned batch_size = 16;

}  // namespace

void Outbox::attach(Connection& connection, Allowance allowance) {
    connection_ = &connection;
    allowance_ = allowance;
    last_label_.reset();
}

void Outbox::detach(Status status) {
    connection_ = nullptr;
    for (List<Request>* list : {&confirming_, &streamed_, &streaming_, &offered_, &sending_}) {
        core_.finish_all(*list, status);
    }
}

bool Outbox::is_busy() const {
    return !(sending_.empty() && offered_.empty() && streaming_.empty() && streamed_.empty());
}

void Outbox::submit(Request& send) {
    send.state = State::waiting;
    backlog_.append(send, send.link);
    ++backlog_size_;
}

void Outbox::await_clearance(Request& send) {
    send.state = State::offered;
    offered_.append(send, send.link);
}

bool Outbox::cancel(Request& send) {
    if (send.state == State::waiting) {
        --backlog_size_;
        core_.finish(send, Status::cancelled);
        return true;
    }
    if (send.state == State::offered) {
        send.state = State::withdrawing;
        connection_->reply({.op = Op::withdraw, .send = send.handle});
    }
    return send.state == State::withdrawing;
}

void Outbox::fail_backlog(Status status) {
    core_.finish_all(backlog_, status);
    backlog_size_ = 0;
}

void Outbox::drop(Request& send) {
    core_.finish(send, send.state == State::withdrawing ? Status::cancelled : Status::closed);
}

void Outbox::fail_offers() {
    while (Request* send = offered_.front()) {
        drop(*send);
    }
}

bool Outbox::fill(bool may_begin) {
    if (connection_ == nullptr) {
        return false;
    }
    unsigned records = 0;
    for (; records < batch_size && connection_->has_room_for_record(); ++records) {
        if (!sending_.empty()) {
            push_payload(*sending_.front(), {.op = Op::more});
        } else if (may_begin && !backlog_.empty() && allowance_.messages > 0) {
            begin(*backlog_.front());
        } else {
            break;
        }
    }
    unsigned pieces = 0;
    for (; pieces < batch_size && !streaming_.empty() && connection_->has_room_for_piece();
         ++pieces) {
        push_piece(*streaming_.front());
    }
    return records == batch_size || pieces == batch_size;
}

Record Outbox::first_record(const Label& label) {
    --allowance_.messages;
    if (connection_->has_short_headers() && label == last_label_) {
        return {};
    }
    last_label_ = label;
    return {.label = label};
}

bool Outbox::push_at_once(const Label& label, std::span<const iovec> buffers) {
    static_assert(max_inject_size <= min_fragment_size);
    if (connection_ == nullptr || !backlog_.empty() || !sending_.empty() ||
        allowance_.messages == 0 || !connection_->has_room_for_record()) {
        return false;
    }
    gather(buffers, connection_->push(first_record(label), size_of(buffers)));
    ++core_.counters.eager_sends;
    return true;
}

void Outbox::begin(Request& send) {
    --backlog_size_;
    const size_t size = send.result.size;
    Record record = first_record(send.result.label);
    record.send = send.handle;
    record.size = size;

    if (send.until == Until::matched ||
        size > std::max(core_.settings.packetized_limit, max_inject_size) ||
        allowance_bytes(size) > allowance_.bytes) {
        ++core_.counters.rendezvous_sends;
        record.op = Op::request;
        connection_->push(record, 0);
        await_clearance(send);
        return;
    }
    allowance_.bytes -= allowance_bytes(size);
    record.op = size <= connection_->fragment_size() ? Op::eager : Op::first;
    ++(record.op == Op::eager ? core_.counters.eager_sends : core_.counters.packetized_sends);
    push_payload(send, record);
}

void Outbox::push_payload(Request& send, const Record& record) {
    const size_t rest = send.result.size - send.moved;
    const bool is_last = rest <= connection_->fragment_size();
    const bool confirm = is_last && send.until == Until::delivered;
    const size_t size = std::min(rest, connection_->fragment_size());
    send.buffers.read(send.moved, connection_->push(record, size, confirm ? send.handle : Ticket()),
                      size);
    send.moved += size;
    if (is_last && !confirm) {
        core_.finish(send, Status::ok);
    } else {
        send.state = confirm ? State::confirming : State::sending;
        (confirm ? confirming_ : sending_).append(send, send.link);
    }
}

void Outbox::push_piece(Request& send) {
    const size_t size = std::min(send.wanted - send.moved, connection_->fragment_size());
    connection_->push({send.handle, {send.remote, send.moved}, static_cast<uint16_t>(size)});
    send.moved += size;
    if (send.moved == send.wanted) {
        streamed_.append(send, send.link);
    }
}

bool Outbox::on_record(const Record& record, PeerId peer) {
    if (record.op == Op::release) {
        allowance_ += record.allowance;
        return true;
    }
    Request* send = core_.requests.find(record.send);
    if (send == nullptr || send->result.peer != peer) {
        return false;
    }
    const bool is_offered = send->state == State::offered || send->state == State::withdrawing;
    if (record.op == Op::clear && is_offered && record.size > 0 &&
        record.size <= send->result.size) {
        send->state = State::cleared;
        send->wanted = record.size;
        send->remote = record.receive;
        streaming_.append(*send, send->link);
    } else if (record.op == Op::done &&
               (is_offered || (send->state == State::cleared && send->moved == send->wanted))) {
        core_.finish(*send, Status::ok);
    } else if (record.op == Op::dropped && is_offered) {
        drop(*send);
    } else {
        return false;
    }
    return true;
}

}  // namespace mlxq::msg
