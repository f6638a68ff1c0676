// Routing sockets stay real, so that they work for the host's interfaces. A request about one of
// the model's interfaces is answered here instead. For each such answer, a no-op is sent to the
// host, whose acknowledgement holds the answer's place in the socket. That keeps poll() working and
// the answers in order. When the program reads this stand-in, it gets the answer.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "bytes.h"

namespace mlxq::sim {

class Netlink {
public:
    using Datagram = std::vector<uint8_t>;

    void open(int socket) { answers_[socket].clear(); }
    void close(int socket) { answers_.erase(socket); }

    // Returns false, having done nothing, if every message is for the host.
    bool send(int socket, Bytes datagram);

    // Whether the socket's next datagram is a stand-in. It blocks unless the flags say otherwise.
    static bool stand_in_is_next(int socket, int flags);
    Datagram receive(int socket, bool peek);

    void announce_link(unsigned port);

private:
    void answer(int socket, Datagram datagram);

    std::map<int, std::deque<Datagram>> answers_;
};

}  // namespace mlxq::sim
