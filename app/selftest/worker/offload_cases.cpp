// What the card does to frames, and says about them.
#include "cases.h"

namespace mlxq::selftest {
namespace {

constexpr uint64_t tx_checksums =
    RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
constexpr uint64_t tx_tunnel = RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM;

void fill_in_checksums(Rig& rig, Tunnel tunnel) {
    rig.start({.tx_offloads = tx_checksums | (tunnel != Tunnel::none ? tx_tunnel : 0)});
    Frames sent;
    Frames expected;
    for (const Kind kind : transport_kinds) {
        for (const unsigned size : {0U, 201U, longest_frame}) {
            for (const std::optional<uint16_t> vlan : {std::optional<uint16_t>(), {7}}) {
                Recipe recipe{.kind = kind, .size = size, .vlan = vlan, .tunnel = tunnel};
                expected.push_back(rig.frame(recipe));
                sent.push_back(expected.back().for_checksum_offload());
                // A neighbour that asks for nothing must keep its wrong checksum.
                recipe.spoil = Spoil::transport_checksum;
                expected.push_back(rig.frame(recipe));
                sent.push_back(expected.back());
            }
        }
    }
    rig.convert(sent, expected);
}

void segment(Rig& rig, Tunnel tunnel) {
    rig.start(
        {.tx_offloads = tx_checksums | RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_TCP_TSO |
                        (tunnel != Tunnel::none ? tx_tunnel | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO : 0),
         .tx_size = 64,
         .tx_pool = rig.add_pool(255, 16384)});
    for (const Kind kind : {Kind::tcp4, Kind::tcp6}) {
        const unsigned headers = rig.frame({.kind = kind, .tunnel = tunnel}).payload;
        for (const unsigned mss : {536, 1000, 1380}) {
            for (const unsigned payload : {mss + 1, 3 * mss, 3 * mss + 77, 20000U, 60000U}) {
                const Frame whole =
                    rig.frame({.kind = kind, .size = headers + payload, .tunnel = tunnel});
                Frame packet = whole.for_checksum_offload();
                packet.tx_flags |= RTE_MBUF_F_TX_TCP_SEG;
                packet.mss = mss;
                rig.send(std::span(&packet, 1));
                rig.receive(whole.segmented(mss));
            }
        }
    }
}

// Whether the packet type fits the recipe. For a tunnel that the driver has parsed, the inner type
// is checked.
bool has_type_of(const Recipe& recipe, uint32_t type) {
    if ((type & RTE_PTYPE_INNER_L3_MASK) != 0) {
        const uint32_t network = type & RTE_PTYPE_INNER_L3_MASK;
        const uint32_t transport = type & RTE_PTYPE_INNER_L4_MASK;
        return recipe.in_tunnel() &&
               (network == RTE_PTYPE_INNER_L3_IPV4_EXT_UNKNOWN) == recipe.is_ipv4() &&
               (transport == RTE_PTYPE_INNER_L4_UDP) == recipe.is_udp() &&
               (transport == RTE_PTYPE_INNER_L4_TCP) == recipe.is_tcp();
    }
    const Recipe outer = recipe.in_tunnel() ? Recipe{.kind = Kind::udp4} : recipe;
    const uint32_t transport = type & RTE_PTYPE_L4_MASK;
    return (RTE_ETH_IS_IPV4_HDR(type) != 0) == outer.is_ipv4() &&
           (RTE_ETH_IS_IPV6_HDR(type) != 0) == outer.is_ipv6() &&
           (transport == RTE_PTYPE_L4_UDP) == outer.is_udp() &&
           (transport == RTE_PTYPE_L4_TCP) == outer.is_tcp();
}

void expect_checksum_flags(const Frame& frame, const Arrival& arrival) {
    const Recipe& recipe = frame.recipe;
    const bool ip_good =
        (arrival.flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD;
    const bool transport_good =
        (arrival.flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD;
    const auto judge = [&](const char* layer, bool good, bool right) {
        expect(good == right, "{} has a {} {} checksum, and the flags {:#x}", frame.describe(),
               right ? "right" : "wrong", layer, arrival.flags);
    };
    // A card that finds one layer wrong need not vouch for the other.
    if (recipe.is_ipv4() && recipe.spoil != Spoil::transport_checksum) {
        judge("IP", ip_good, recipe.spoil == Spoil::nothing);
    }
    if ((recipe.is_udp() || recipe.is_tcp()) && recipe.spoil != Spoil::ip_checksum) {
        judge("transport", transport_good, recipe.spoil == Spoil::nothing);
    }
}

void expect_stripped_tag(const Frame& frame, const Arrival& arrival) {
    const bool stripped = (arrival.flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0;
    expect(stripped ? frame.recipe.vlan == arrival.vlan : !frame.recipe.vlan,
           "{} has the tag {:#x} and the flags {:#x}", frame.describe(), arrival.vlan,
           arrival.flags);
}

// Judges all that the receiver's settings promise.
void carry_and_judge(Rig& rig, const Frames& frames, Pace pace = {}) {
    const Settings& settings = rig.b().settings;
    const auto has = [&](uint64_t offload) { return (settings.rx_offloads & offload) != 0; };
    Frames expected = frames;
    for (Frame& frame :
         has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP) ? std::span(expected) : std::span<Frame>()) {
        frame = frame.without_tag();
    }
    const Arrivals arrivals = rig.convert(frames, expected, pace);
    for (size_t index = 0; index < frames.size(); ++index) {
        const Frame& frame = frames[index];
        const Arrival& arrival = arrivals[index];
        if (has(RTE_ETH_RX_OFFLOAD_CHECKSUM)) {
            expect(frame.recipe.spoil != Spoil::nothing ||
                       has_type_of(frame.recipe, arrival.packet_type),
                   "{} has the packet type {:#x}", frame.describe(), arrival.packet_type);
            if (!frame.recipe.in_tunnel() || (arrival.packet_type & RTE_PTYPE_INNER_L3_MASK) != 0) {
                expect_checksum_flags(frame, arrival);
            }
        }
        if (has(RTE_ETH_RX_OFFLOAD_VLAN_STRIP)) {
            expect_stripped_tag(frame, arrival);
        }
        if (has(RTE_ETH_RX_OFFLOAD_RSS_HASH) && frame.recipe.kind != Kind::raw) {
            expect(arrival.hash == frame.hash(*settings.rss_key),
                   "{} has the hash {:#x}, not {:#x}", frame.describe(), arrival.hash,
                   frame.hash(*settings.rss_key));
        }
    }
}

Frames right_and_wrong(Rig& rig, Tunnel tunnel) {
    Frames frames;
    for (const Kind kind : all_kinds) {
        for (const Spoil spoil : {Spoil::nothing, Spoil::ip_checksum, Spoil::transport_checksum}) {
            for (const unsigned size : {0U, 201U, longest_frame}) {
                if (tunnel == Tunnel::none || kind != Kind::raw) {
                    frames.push_back(
                        rig.frame({.kind = kind, .size = size, .tunnel = tunnel, .spoil = spoil}));
                }
            }
        }
    }
    return frames;
}

void rx_checksums(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM});
    carry_and_judge(rig, right_and_wrong(rig, Tunnel::none));
}

void rx_vxlan(Rig& rig) {
    rig.skip_unless_mlxq("the stock drivers' flags do not follow the inner packet by default");
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM, .tx_offloads = tx_tunnel});
    const uint32_t type = rig.carry({rig.frame({.tunnel = Tunnel::vxlan})})[0].packet_type;
    const bool looks_inside = (type & RTE_PTYPE_INNER_L3_MASK) != 0;
    // A ConnectX-3 Pro does so only once the kernel has a VXLAN interface.
    skip_if(!looks_inside && rig.job.ports[1].is_connectx3, "this card does not look into VXLAN");
    expect(looks_inside, "a VXLAN frame has the packet type {:#x}, with no inner packet", type);
    carry_and_judge(rig, right_and_wrong(rig, Tunnel::vxlan));
}

Frames tagged_and_not(Rig& rig) {
    Frames frames;
    for (const uint16_t tag : {1, 100, 0xa123, 4094}) {
        for (const unsigned size : {0U, longest_frame + RTE_VLAN_HLEN}) {
            frames.push_back(rig.frame({.size = size, .vlan = tag}));
            frames.push_back(rig.frame());
        }
    }
    return frames;
}

void vlan_strip(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_VLAN_STRIP});
    carry_and_judge(rig, tagged_and_not(rig));
    CHECKED(rte_eth_dev_set_vlan_offload, rig.b().id, 0);
    rig.carry(tagged_and_not(rig));
}

void vlan_insert(Rig& rig) {
    rig.start({.tx_offloads = RTE_ETH_TX_OFFLOAD_VLAN_INSERT});
    const Frames expected = tagged_and_not(rig);
    Frames sent;
    for (const Frame& frame : expected) {
        Frame& bare = sent.emplace_back(frame.without_tag());
        bare.tx_flags = frame.recipe.vlan ? RTE_MBUF_F_TX_VLAN : 0;
        bare.tx_vlan = frame.recipe.vlan.value_or(0);
    }
    rig.convert(sent, expected);
}

void timestamps(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_TIMESTAMP});
    const Arrivals arrivals = rig.carry(rig.frames(200));
    for (size_t index = 1; index < arrivals.size(); ++index) {
        const uint64_t before = arrivals[index - 1].timestamp;
        expect(before != 0 && before <= arrivals[index].timestamp, "the timestamp {} follows {}",
               arrivals[index].timestamp, before);
    }
    expect(arrivals.front().timestamp < arrivals.back().timestamp, "the timestamps stand still");
}

// A card compresses the CQEs of similar frames that come back to back. These come in runs of 1 to
// 70, and each run differs from the last in a field that a compressed session must share.
void runs_of_like_frames(Rig& rig, const char* devargs) {
    skip_if(rig.job.ports[1].is_connectx3, "a ConnectX-3 does not compress");
    rig.start({.devargs = devargs,
               .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_VLAN_STRIP |
                              RTE_ETH_RX_OFFLOAD_RSS_HASH,
               .rss_key = make_key(1)});
    Frames frames;
    Recipe recipe;
    for (unsigned run = 0; run < 210; ++run) {
        if (run % 3 == 0) {
            recipe.kind = transport_kinds[run / 3 % transport_kinds.size()];
        } else if (run % 3 == 1) {
            recipe.vlan = run % 9 == 1 ? std::nullopt : std::optional<uint16_t>(run);
        } else {
            recipe.spoil = run % 2 == 0 ? Spoil::transport_checksum : Spoil::nothing;
        }
        for (recipe.flow = 0; recipe.flow <= run * 11 % 70; ++recipe.flow) {
            recipe.size = 90 + recipe.flow % 7;
            frames.push_back(rig.frame(recipe));
        }
    }
    carry_and_judge(rig, frames, {.tx_burst = longest_burst, .rx_burst = 20});
}

}  // namespace

Cases offload_cases() {
    return {
        {"tx-checksums", "The card writes whole checksums, where it is asked to",
         [](Rig& rig) { fill_in_checksums(rig, Tunnel::none); }},
        {"tx-vxlan", "The same inside VXLAN",
         [](Rig& rig) { fill_in_checksums(rig, Tunnel::vxlan); }},
        {"tso", "TCP packets of up to 60,000 bytes are segmented",
         [](Rig& rig) { segment(rig, Tunnel::none); }},
        {"tso-vxlan", "The same inside VXLAN", [](Rig& rig) { segment(rig, Tunnel::vxlan); }},
        {"rx-checksums", "Packet types, and flags for right and wrong checksums", rx_checksums},
        {"rx-vxlan", "The same inside VXLAN", rx_vxlan},
        {"vlan-strip", "Tags move into the mbuf until that is turned off", vlan_strip},
        {"vlan-insert", "Tags are put into frames", vlan_insert},
        {"timestamps", "Rx timestamps rise", timestamps},
        {"compression", "Runs of like frames keep their own type, flags, tag and hash",
         [](Rig& rig) { runs_of_like_frames(rig, ""); }},
        {"no-compression", "The same with compressed completions off",
         [](Rig& rig) { runs_of_like_frames(rig, "rxq_cqe_comp_en=0"); }},
        {"no-vectors", "The same with vector code off",
         [](Rig& rig) { runs_of_like_frames(rig, "rx_vec_en=0"); }},
    };
}

}  // namespace mlxq::selftest
