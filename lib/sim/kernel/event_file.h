#pragma once

#include "bytes.h"
#include "file.h"

namespace mlxq::sim {

// A descriptor from which the program reads events: a context's, or a completion channel's.
class EventFile {
public:
    EventFile();

    // A descriptor for the program, which closes it.
    int share() const { return reader_.duplicate().release(); }

    // False if too many are unread.
    bool post(Bytes event) const;

    // Reads then end once the events that are there have been read.
    void hang_up() const;

    // Removes the unread completion events of one queue, and returns how many there were.
    unsigned withdraw(uint64_t user_handle) const;

private:
    explicit EventFile(std::array<int, 2> ends)
        : writer_(ends[1], "events"), reader_(ends[0], "events") {}

    // The reader goes first. It keeps the file in any epoll set, which a hang-up would wake.
    File writer_;
    File reader_;
};

}  // namespace mlxq::sim
