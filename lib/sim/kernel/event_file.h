#pragma once

#include "bytes.h"
#include "file.h"

namespace mlxq::sim {

// A descriptor from which the program reads events: a context's, or a completion channel's.
class EventFile {
public:
    EventFile();

    // Returns a duplicate for the program, which must close it.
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

    // The reader is declared last so that it closes first. While it is open the file stays in any
    // epoll set, which closing the writer would wake with a hang-up.
    File writer_;
    File reader_;
};

}  // namespace mlxq::sim
