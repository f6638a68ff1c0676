#pragma once

#include <memory>
#include <string>

#include "state.h"

namespace mlxq::sim {

// What becomes of a frame that the port is not ready for.
enum class Pacing : uint8_t {
    immediate,  // It is dropped and counted.
    lossless,   // It waits.
    on_demand,  // It never was.
};

// Where a port's frames go, and where they come from. Frames carry no CRC.
class Wire {
public:
    virtual ~Wire() = default;

    virtual Pacing pacing() const { return Pacing::immediate; }

    // False if there is no room for it.
    virtual bool send(unsigned port, Bytes frame) = 0;

    // The next frame for the port, which stays valid until it is popped. Empty if there is none.
    virtual Bytes peek(unsigned port) = 0;
    virtual void pop(unsigned port) = 0;
};

std::unique_ptr<Wire> make_generator();
std::unique_ptr<Wire> make_taps();
std::unique_ptr<Wire> make_replay(const std::string& directory);

}  // namespace mlxq::sim
