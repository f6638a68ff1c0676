// The host's side of COMMAND's streams and signals.
#pragma once

#include <termios.h>

#include "guest/channel.h"
#include "guest/machine.h"

namespace mlxq::guest {

class Relay {
public:
    // Blocks the signals that it passes on, so make it before any thread.
    Relay();
    Relay(const Relay&) = delete;
    ~Relay();

    // Bit N is set if COMMAND's descriptor N is to be a terminal.
    unsigned terminals() const { return terminals_; }

    // Returns COMMAND's wait status. Throws if the guest stops or hangs.
    int run(Machine& machine);

private:
    std::optional<int> obey(const Message& message, const Channel& channel, Machine& machine);
    std::optional<int> pass_signal(const Channel& channel) const;

    FileDescriptor signals_;
    unsigned terminals_ = 0;
    std::optional<termios> cooked_;
    bool started_ = false;
    int status_ = 0;
    bool wants_input_ = false;
};

}  // namespace mlxq::guest
