#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include <algorithm>
#include <cstdio>

#include "wire/wire.h"

namespace mlxq::sim {
namespace {

// Joins each port to a TAP interface, whose descriptor comes down from `mlxq sim`.
class Taps : public Wire {
public:
    bool send(unsigned port, Bytes frame) override {
        return write(descriptor(port), frame.data(), frame.size()) == std::ssize(frame);
    }

    Bytes peek(unsigned port) override {
        Frame& frame = frames_[port];
        if (frame.size == 0) {
            const ssize_t size = read(descriptor(port), frame.bytes.data(), frame.bytes.size());
            frame.size = std::max<ssize_t>(size, 0);
        }
        return {frame.bytes.data(), frame.size};
    }

    void pop(unsigned port) override { frames_[port].size = 0; }

private:
    struct Frame {
        std::array<uint8_t, 1U << 16> bytes;
        size_t size;
    };

    int descriptor(unsigned port) {
        const int inherited = run().taps[port];
        if (!checked_[port]) {
            checked_[port] = true;
            ifreq request{};
            usable_[port] = ioctl(inherited, TUNGETIFF, &request) == 0;
            if (!usable_[port]) {
                std::fprintf(stderr,
                             "mlxq sim: port %u has no wire, as descriptor %d was closed on the "
                             "way to this program; start it directly or through a shell\n",
                             port, inherited);
            }
        }
        return usable_[port] ? inherited : -1;
    }

    std::array<Frame, max_ports> frames_{};
    std::array<bool, max_ports> checked_{};
    std::array<bool, max_ports> usable_{};
};

}  // namespace

std::unique_ptr<Wire> make_taps() {
    return std::make_unique<Taps>();
}

}  // namespace mlxq::sim
