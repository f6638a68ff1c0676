// Routing sockets stay real, for the host's interfaces. A request about one of the model's is
// answered here instead. So that poll() works and answers keep their order, each is stood in for
// by the host's acknowledgement of a no-op, and swapped for it when the program reads.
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

    // False, with nothing done, if all of it is for the host.
    bool send(int socket, Bytes datagram);

    // Waits as the flags say. Whether the socket's next datagram is a stand-in.
    static bool stand_in_is_next(int socket, int flags);
    Datagram receive(int socket, bool peek);

    void announce_link(unsigned port);

private:
    void answer(int socket, Datagram datagram);

    std::map<int, std::deque<Datagram>> answers_;
};

}  // namespace mlxq::sim
