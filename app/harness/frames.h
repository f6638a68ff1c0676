// Builds test frames, and works out in software the checksums, RSS hashes and TSO segments that a
// card must produce for them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace mlxq::harness {

using Bytes = std::vector<uint8_t>;
using Mac = std::array<uint8_t, 6>;
using RssKey = std::array<uint8_t, 40>;

constexpr unsigned shortest_frame = 60;
constexpr unsigned longest_frame = 1514;
constexpr uint16_t first_udp_port = 20000;

// A probe is a non-IP frame like `raw`, but belongs to no case: it only checks that the cable
// works.
enum class Kind : uint8_t { udp4, tcp4, udp6, tcp6, other4, raw, probe };
enum class Spoil : uint8_t { nothing, ip_checksum, transport_checksum };
// Each is carried by IPv4. The last two hold an IP packet, and the others an Ethernet frame.
enum class Tunnel : uint8_t { none, vxlan, geneve, gre, ip };

inline constexpr std::array transport_kinds{Kind::udp4, Kind::tcp4, Kind::udp6, Kind::tcp6};
inline constexpr std::array all_kinds{Kind::udp4, Kind::tcp4,   Kind::udp6,
                                      Kind::tcp6, Kind::other4, Kind::raw};

// The parts of the addresses and ports that differ between flows.
struct Tuple {
    uint32_t source_host;  // Added to the first source address.
    uint16_t source_port;
    uint16_t destination_port;
};

struct Recipe {
    Kind kind = Kind::udp4;
    unsigned size = 0;  // Without the CRC. 0 is the shortest that needs no padding.
    unsigned flow = 0;  // Picks the source address, and adds to both ports.
    std::optional<Mac> to;
    std::optional<uint16_t> vlan;
    Tunnel tunnel = Tunnel::none;
    Spoil spoil = Spoil::nothing;
    std::optional<Tuple> tuple;  // Overrides what `flow` picks.

    bool is_ipv4() const {
        return kind == Kind::udp4 || kind == Kind::tcp4 || kind == Kind::other4;
    }
    bool is_ipv6() const { return kind == Kind::udp6 || kind == Kind::tcp6; }
    bool is_udp() const { return kind == Kind::udp4 || kind == Kind::udp6; }
    bool is_tcp() const { return kind == Kind::tcp4 || kind == Kind::tcp6; }
    bool in_tunnel() const { return tunnel != Tunnel::none; }
    bool in_udp_tunnel() const { return tunnel == Tunnel::vxlan || tunnel == Tunnel::geneve; }

    // A card need keep frames in order only if this holds.
    bool same_flow(const Recipe& other) const {
        return kind == other.kind && flow == other.flow && to == other.to && vlan == other.vlan &&
               tunnel == other.tunnel;
    }
};

struct Frame {
    Recipe recipe;
    Bytes bytes;
    // Offsets. In a tunnel, all but the first are the inner packet's.
    unsigned outer_ip = 0;
    unsigned ip = 0;
    unsigned transport = 0;
    unsigned payload = 0;

    // How it is given to the driver.
    std::vector<unsigned> first_segments;
    uint64_t tx_flags = 0;
    uint16_t tx_vlan = 0;
    uint16_t mss = 0;

    // Such as "a 64-byte UDP/IPv4 frame".
    std::string describe() const;
    // The RSS hash of the outermost addresses and ports.
    uint32_t hash(const RssKey& key) const;

    // A copy with rubbish in its checksums, which asks the card to fill them in. Its tunnel, if it
    // has one, must be VXLAN.
    Frame for_checksum_offload() const;
    Frame without_tag() const;
    // The frames that a card must cut this one into, with TSO.
    std::vector<Frame> segmented(unsigned segment_size) const;
};

// The payload starts with the serial number, and the rest follows from it.
Frame make_frame(Recipe recipe, const Mac& from, uint32_t serial);

// Fills in the lengths and checksums, as is needed after a change to a frame's bytes. A tunnel's
// UDP checksum stays 0, as VXLAN's usually is.
void seal(Frame& frame);

// Tells test frames and probes from the kernel's own traffic, which shares the cable.
enum class Origin : uint8_t { stranger, probe, test };
Origin origin_of(std::span<const uint8_t> frame);

}  // namespace mlxq::harness
