#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>

#include "state.h"

namespace mlxq::sim {

// What becomes of a frame that the port is not ready for.
enum class Pacing : uint8_t {
    immediate,  // It is dropped and counted.
    lossless,   // It waits.
    on_demand,  // It is not generated at all, so it is not counted.
};

// Where a port's frames go, and where they come from. Frames carry no CRC.
class Wire {
public:
    virtual ~Wire() = default;

    virtual Pacing pacing() const { return Pacing::immediate; }

    // The process is about to use a port, or to learn its addresses.
    virtual void join() {}

    // False if there is no room for it.
    virtual bool send(unsigned port, Bytes frame) = 0;
    // Ends a batch of sends.
    virtual void flush() {}

    // The next frame for the port, which stays valid until it is popped. Empty if there is none.
    virtual Bytes peek(unsigned port) = 0;
    virtual void pop(unsigned port) = 0;

    // Sleeps, and may return early when a frame comes. The caller does not hold the machine's lock.
    virtual void wait(std::chrono::microseconds patience) { std::this_thread::sleep_for(patience); }
};

std::unique_ptr<Wire> make_wire(WireKind kind, const std::string& directory);

std::unique_ptr<Wire> make_generator();
std::unique_ptr<Wire> make_taps();
std::unique_ptr<Wire> make_replay(const std::string& directory);
std::unique_ptr<Wire> make_switch(const std::string& directory);

}  // namespace mlxq::sim
