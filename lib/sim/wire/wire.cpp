#include <fcntl.h>

#include <algorithm>
#include <map>

#include "file.h"
#include "wire/cable.h"
#include "wire/spool.h"

namespace mlxq::sim {
namespace {

// Passes each call to the port's own wire, and records the frames that the user asked to keep.
class Bundle : public Wire {
public:
    Bundle(const Wiring& wiring, const std::string& directory) : wiring_(wiring) {
        for (unsigned port = 0; port < run().config.ports; ++port) {
            of_port_.push_back(&connect(port, directory));
        }
        if (run().config.captures || std::ranges::any_of(wiring, &PortWire::has_out_file)) {
            outbound_.emplace(File::open(directory + outbound_file, O_WRONLY | O_APPEND));
        }
    }

    Pacing pacing() const override {
        const auto waits = [](const Wire* wire) { return wire->pacing() == Pacing::lossless; };
        return std::ranges::any_of(of_port_, waits) ? Pacing::lossless : pacing_of(0);
    }

    Pacing pacing_of(unsigned port) const override { return of_port_[port]->pacing(); }

    bool send(unsigned port, Bytes frame) override {
        const bool sent = of_port_[port]->send(port, frame);
        if (sent && (run().config.captures || wiring_[port].has_out_file)) {
            record(port, Direction::tx, frame);
        }
        return sent;
    }

    void note_arrival(unsigned port, Bytes frame) override {
        if (run().config.captures) {
            record(port, Direction::rx, frame);
        }
    }

    Bytes peek(unsigned port) override { return of_port_[port]->peek(port); }
    void pop(unsigned port) override { of_port_[port]->pop(port); }
    void skip_missed(unsigned port) override { of_port_[port]->skip_missed(port); }
    bool is_paused(unsigned port) const override { return of_port_[port]->is_paused(port); }
    Cable* program_cable(unsigned port) override { return of_port_[port]->program_cable(port); }

    std::optional<uint64_t> number(unsigned port) const override {
        return of_port_[port]->number(port);
    }

    void ask_for_pause(unsigned port, bool pause) override {
        of_port_[port]->ask_for_pause(port, pause);
    }

    // Only the switch has a use for these, and it serves all the ports or none.
    void join() override { of_port_[0]->join(); }
    void flush() override { of_port_[0]->flush(); }
    void wait(std::chrono::microseconds patience) override { of_port_[0]->wait(patience); }

private:
    Wire& connect(unsigned port, const std::string& directory) {
        switch (const WireKind kind = wiring_[port].kind) {
        case WireKind::gen:
            return *wires_.emplace_back(make_generator(port));
        case WireKind::pcap:
            return *wires_.emplace_back(make_replay(port, directory));
        case WireKind::tap:
            return *wires_.emplace_back(make_tap(port, directory));
        case WireKind::switched:
            return port == 0 ? *wires_.emplace_back(make_switch(directory)) : *of_port_[0];
        default:
            return cables_.try_emplace(kind, kind).first->second;
        }
    }

    // Each frame is written at once, because a program may exit or crash as soon as it sees the
    // CQE. A failure may leave half a record, so nothing is written after one.
    void record(unsigned port, Direction direction, Bytes frame) const {
        const auto now = std::chrono::system_clock::now().time_since_epoch();
        const SpoolRecord record{static_cast<uint64_t>(now / std::chrono::nanoseconds(1)), frame,
                                 port, direction};
        if (outbound_ && run().spool_error == 0 && !append_record(outbound_->get(), record)) {
            run().spool_error = errno;
        }
    }

    Wiring wiring_;
    std::vector<std::unique_ptr<Wire>> wires_;
    std::map<WireKind, Cable> cables_;
    std::vector<Wire*> of_port_;
    std::optional<File> outbound_;
};

}  // namespace

std::unique_ptr<Wire> make_wire(const Wiring& wiring, const std::string& directory) {
    return std::make_unique<Bundle>(wiring, directory);
}

}  // namespace mlxq::sim
