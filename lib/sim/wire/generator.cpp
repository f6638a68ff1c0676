#include "pipeline/offloads.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

// UDP from 198.18.0.x to 198.19.0.1, in the range that RFC 2544 sets aside for benchmarks.
constexpr std::array<uint8_t, min_frame_size> pattern{
    0,    0,    0,    0,    0,    0,    0x02, 0,    0,    0,    0x01, 0,    0x08, 0x00,
    0x45, 0x00, 0x00, 0x2e, 0x00, 0x00, 0x00, 0x00, 0x40, 0x11, 0x00, 0x00, 198,  18,
    0,    0,    198,  19,   0,    1,    0x04, 0x00, 0x00, 0x09, 0x00, 0x1a};
constexpr unsigned flow_count = 256;

// Offers each port an endless stream of minimum-size frames in many flows, addressed to that port.
// It discards what the ports send.
class Generator : public Wire {
public:
    Generator() {
        const Headers headers = parse_headers(pattern, false);
        for (unsigned flow = 0; flow < flow_count; ++flow) {
            auto& frame = flows_[flow] = pattern;
            frame[headers.outer.addresses() + 3] = flow;
            frame[headers.outer.l4 + 1] = flow * 7;
            fill_checksums(frame, headers, {.ip = true, .transport = true});
        }
    }

    Pacing pacing() const override { return Pacing::on_demand; }
    bool send(unsigned /*port*/, Bytes /*frame*/) override { return true; }

    Bytes peek(unsigned port) override {
        auto& frame = flows_[next_[port] % flow_count];
        store(frame.data(), run().interfaces[port].mac);
        return frame;
    }

    void pop(unsigned port) override { ++next_[port]; }

private:
    std::array<std::array<uint8_t, min_frame_size>, flow_count> flows_{};
    std::array<unsigned, max_ports> next_{};
};

}  // namespace

std::unique_ptr<Wire> make_generator() {
    return std::make_unique<Generator>();
}

}  // namespace mlxq::sim
