#include "core.h"

namespace mlxq::msg {

void Core::unpost_and_finish(Request& receive, Status status) {
    matcher.unpost(receive);
    if (receive.portions == 0) {
        finish(receive, status);
        return;
    }
    receive.link.leave();
    receive.state = Request::State::spent;
    receive.result.status = status;
}

[[gnu::noinline]] Request& Core::take_portion(Request& shared, size_t size) {
    const size_t room = shared.buffers.size() - shared.moved;
    const iovec part = shared.buffers.part(shared.moved, std::min(size, room));
    Request& portion = new_request(Request::Role::receive, {&part, 1}, shared.callback);
    portion.portion_of = &shared;
    portion.result.offset = std::exchange(shared.moved, shared.moved + part.iov_len);
    ++shared.portions;
    if (room - part.iov_len < std::max<size_t>(shared.wanted, 1)) {
        unpost_and_finish(shared, Status::ok);
    }
    return portion;
}

// Portions complete in any order, so the buffer is given back by whichever is last.
bool Core::end_portion(Request& shared) {
    if (--shared.portions > 0 || shared.state == Request::State::posted) {
        return true;
    }
    const Status status = shared.result.status;
    if (status == Status::ok) {
        shared.callback = nullptr;
    }
    finish(shared, status);
    return status != Status::ok;
}

// Half of the queue is for ordinary credits and a third for the fast set. The rest takes the frames
// that need no credit: greetings, reports and probes.
void Core::share_credits() {
    const unsigned members = fast_set.size() - std::ranges::count(fast_set, nullptr);
    const unsigned pool = wire.capacity() / 2;
    const unsigned ordinary =
        std::clamp(pool / std::max(wired_connections, 1U), 1U, ordinary_credits);
    const unsigned fast =
        std::min(wire.capacity() / 3 / std::max(members, 1U), control_span - ordinary_credits);
    shares = {pool, ordinary, fast,
              shares.have_shrunk || ordinary < shares.ordinary || fast < shares.fast};
}

// A live peer's thread answers within its interval, so closing need not wait out the time-out for a
// dead one. Peers are taken to have this endpoint's settings.
Duration Core::patience() const {
    const Duration timeout = settings.peer_timeout;
    const Duration interval = settings.background_interval;
    if (!is_leaving || interval == Duration()) {
        return timeout;
    }
    return std::min(timeout,
                    std::max<Duration>({std::chrono::seconds(1), timeout / 10, 4 * interval}));
}

}  // namespace mlxq::msg
