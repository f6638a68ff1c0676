#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "state.h"

namespace mlxq::sim {

// What becomes of a frame that the port is not ready for.
enum class Pacing : uint8_t {
    immediate,  // It is dropped and counted.
    lossless,   // It waits.
    on_demand,  // It is not generated at all, so it is not counted.
    timed,      // As `immediate`, but the first frame waits until the port is ready.
};

class Cable;

// Where a port's frames go, and where they come from. Frames carry no CRC.
class Wire {
public:
    virtual ~Wire() = default;

    // Where the ports differ, this is `lossless` if any port's is.
    virtual Pacing pacing() const { return Pacing::immediate; }
    virtual Pacing pacing_of(unsigned /*port*/) const { return pacing(); }

    // The process is about to use a port, or to learn its addresses.
    virtual void join() {}

    // False if there is no room for it.
    virtual bool send(unsigned port, Bytes frame) = 0;
    // Ends a batch of sends.
    virtual void flush() {}

    // The next frame for the port, which stays valid until it is popped. Empty if there is none.
    virtual Bytes peek(unsigned port) = 0;
    virtual void pop(unsigned port) = 0;
    // The port has counted this frame as offered.
    virtual void note_arrival(unsigned /*port*/, Bytes /*frame*/) {}

    // Where every process on the port gets the same frames: the number of the one that was peeked.
    virtual std::optional<uint64_t> number(unsigned /*port*/) const { return std::nullopt; }
    // Passes over the frames that only other processes were there to take.
    virtual void skip_missed(unsigned /*port*/) {}

    // Flow control. A port that has no buffer asks for a pause, and then the other end is paused.
    virtual void ask_for_pause(unsigned /*port*/, bool /*pause*/) {}
    virtual bool is_paused(unsigned /*port*/) const { return false; }

    // Null unless the program itself injects and captures the port's frames.
    virtual Cable* program_cable(unsigned /*port*/) { return nullptr; }

    // Sleeps, and may return early when a frame comes. The caller does not hold the machine's lock.
    virtual void wait(std::chrono::microseconds patience) { std::this_thread::sleep_for(patience); }
};

// The wires of all the card's ports, as one.
std::unique_ptr<Wire> make_wire(const Wiring& wiring, const std::string& directory);

// These three serve one port each.
std::unique_ptr<Wire> make_generator(unsigned port);
std::unique_ptr<Wire> make_replay(unsigned port, const std::string& directory);
std::unique_ptr<Wire> make_tap(unsigned port, const std::string& directory);
std::unique_ptr<Wire> make_switch(const std::string& directory);

// Call it once in a run, before any process makes that port's wire.
void prepare_tap(unsigned port, const std::string& directory);
// The length of the headers, or of the shortest frame if that is more.
unsigned shortest_frame(const Generated& generated);

}  // namespace mlxq::sim
