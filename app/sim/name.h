// --name and --attach: how another process of the same user finds a running card.
#pragma once

#include <string>

#include "host/file_descriptor.h"

namespace mlxq::sim {

// Holds a name, as a Unix socket.
class CardName {
public:
    // Throws if a running card has it.
    explicit CardName(const std::string& name);
    CardName(const CardName&) = delete;
    ~CardName();

    // Sends the run's directory and TAP descriptors to each process that is waiting for them.
    void answer(const std::string& directory) const;

private:
    std::string path_;
    FileDescriptor socket_;
};

// Opens the state of the card of that name, takes its TAP descriptors, and returns its directory.
std::string join_card(const std::string& name);

}  // namespace mlxq::sim
