#include <linux/if_ether.h>
#include <netinet/in.h>

#include <algorithm>

#include "pipeline/offloads.h"
#include "wire/playback.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr Mac source_mac{0x02, 0, 0, 0, 0x01, 0};
constexpr uint16_t first_source_port = 1024;
constexpr uint16_t discard_port = 9;
constexpr std::array<unsigned, 12> imix{64, 576, 64, 64, 576, 64, 1500, 64, 576, 64, 64, 576};
// How many frames a late card may make up at once, at a fixed rate. It is less than a usual ring.
constexpr uint64_t longest_catch_up = 128;

// RFC 2544 and RFC 5180 set these addresses aside for benchmarks. The lengths are filled in later.
constexpr std::array<uint8_t, 20> ipv4_header{0x45, 0, 0,   0,  0, 0, 0,   0,  64, 0,
                                              0,    0, 198, 18, 0, 0, 198, 19, 0,  1};
constexpr std::array<uint8_t, ipv6_header_size> ipv6_header{
    0x60, 0, 0, 0, 0, 0, 0, 64,                          //
    0x20, 1, 0, 2, 0, 0, 0, 0,  0, 0, 0, 0, 0, 0, 0, 0,  // 2001:2::
    0x20, 1, 0, 2, 0, 0, 0, 1,  0, 0, 0, 0, 0, 0, 0, 1,  // 2001:2:0:1::1
};
// An ACK, with a full window.
constexpr std::array<uint8_t, 20> tcp_header{0, 0, 0, 0, 0,    0,    0,    1,
                                             0, 0, 0, 1, 0x50, 0x10, 0xff, 0xff};
constexpr size_t udp_header_size = 8;

// A frame of one size, which can be made into any flow's.
class Pattern {
public:
    Pattern(const Generated& spec, unsigned size) : bytes_(size) {
        const uint8_t protocol = spec.is_tcp ? IPPROTO_TCP : IPPROTO_UDP;
        uint8_t* const ip = &bytes_[ethernet_header_size];
        uint8_t* const transport = ip + (spec.is_ipv6 ? ipv6_header.size() : ipv4_header.size());
        const auto transport_size = static_cast<uint16_t>(bytes_.data() + size - transport);
        store(&bytes_[sizeof(Mac)], source_mac);
        store_be16(&bytes_[2 * sizeof(Mac)], spec.is_ipv6 ? ETH_P_IPV6 : ETH_P_IP);
        if (spec.is_ipv6) {
            store(ip, ipv6_header);
            store_be16(ip + 4, transport_size);
            ip[6] = protocol;
        } else {
            store(ip, ipv4_header);
            store_be16(ip + 2, size - ethernet_header_size);
            ip[9] = protocol;
        }
        if (spec.is_tcp) {
            store(transport, tcp_header);
        } else {
            store_be16(transport + 4, transport_size);
        }
        store_be16(transport + 2, discard_port);
        headers_ = parse_headers(bytes_, Tunnel::none);
    }

    // A flow's low 16 bits end its source address, and the others are in its source port.
    Bytes make(const Mac& destination, uint32_t flow) {
        const Layer& layer = headers_.outer;
        store(bytes_.data(), destination);
        store_be16(&bytes_[layer.addresses() + layer.address_size() - 2], flow);
        store_be16(&bytes_[layer.l4], first_source_port + (flow >> 16 << 8) + flow * 7 % 256);
        fill_checksums(bytes_, headers_, {.ip = true, .transport = true});
        return bytes_;
    }

private:
    std::vector<uint8_t> bytes_;
    Headers headers_;
};

// The frames of `gen`, which are addressed to the port.
class Frames {
public:
    explicit Frames(unsigned port) : port_(port), spec_(run().config.wire[port].generated) {
        for (const unsigned size :
             spec_.size != 0 ? std::span(&spec_.size, 1) : std::span<const unsigned>(imix)) {
            patterns_.emplace_back(spec_, std::max(size, shortest_frame(spec_)));
        }
    }

    Bytes make(uint64_t number) {
        return patterns_[number % patterns_.size()].make(run().interfaces[port_].mac,
                                                         number % spec_.flows);
    }

private:
    unsigned port_;
    const Generated& spec_;
    std::vector<Pattern> patterns_;
};

// With neither a count nor a rate, frames fill every buffer of every process.
class Flood : public Wire {
public:
    explicit Flood(unsigned port) : frames_(port) {}

    Pacing pacing() const override { return Pacing::on_demand; }
    bool send(unsigned /*port*/, Bytes /*frame*/) override { return true; }
    Bytes peek(unsigned /*port*/) override { return frames_.make(next_); }
    void pop(unsigned /*port*/) override { ++next_; }

private:
    Frames frames_;
    uint64_t next_ = 0;
};

class Generator : public Playback {
public:
    Generator(unsigned port, uint64_t rate)
        : Playback(port, time_at(rate, longest_catch_up)), frames_(port), rate_(rate) {}

private:
    static Duration time_at(uint64_t rate, uint64_t frames) {
        return rate == 0
                   ? 0ns
                   : Duration(1s * (frames / rate) + 1'000'000'000ns * (frames % rate) / rate);
    }

    Bytes frame(uint64_t number) override { return frames_.make(number); }
    Duration time_of(uint64_t number) override { return time_at(rate_, number); }

    Frames frames_;
    uint64_t rate_;
};

}  // namespace

unsigned shortest_frame(const Generated& generated) {
    return std::max(min_frame_size,
                    ethernet_header_size +
                        (generated.is_ipv6 ? ipv6_header.size() : ipv4_header.size()) +
                        (generated.is_tcp ? tcp_header.size() : udp_header_size));
}

std::unique_ptr<Wire> make_generator(unsigned port) {
    const Generated& spec = run().config.wire[port].generated;
    if (spec.count == 0 && spec.rate == 0) {
        return std::make_unique<Flood>(port);
    }
    return std::make_unique<Generator>(port, spec.rate);
}

}  // namespace mlxq::sim
