#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <random>

#include "card/receive_queue.h"
#include "kernel/rule_tables.h"
#include "pipeline/checksum.h"
#include "pipeline/offloads.h"

#include <infiniband/verbs.h>

namespace mlxq::sim {
namespace {

using Frame = std::vector<uint8_t>;

Frame from_hex(std::string_view hex) {
    Frame bytes;
    for (size_t at = 0; at < hex.size(); at += 2) {
        bytes.push_back(std::stoi(std::string(hex.substr(at, 2)), nullptr, 16));
    }
    return bytes;
}

// Scapy made these, checksums and all.
const Frame tcp4 = from_hex(
    "020000000001020000000002080045000033000700004006ee96c6120001c613000103e807d00000"
    "0064000000005099200090f200003031323334353637383961");
const Frame udp6 = from_hex(
    "0200000000010200000000028100000586dd60000000000b114020010db800000000000000000000"
    "000120010db800000000000000000000000200010002000bdffd616263");
const Frame vxlan = from_hex(
    "020000000001020000000002080045000065000100004011f683c0000201c0000202000912b50051"
    "ddd40800000000000300020000000001020000000002080045000033000700004006ee96c6120001"
    "c613000103e807d000000064000000005099200090f200003031323334353637383961");

// From Microsoft's "Verifying the RSS Hash Calculation".
const Frame microsoft_key =
    from_hex("6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa");

struct Vector {
    const char* source;
    uint16_t source_port;
    const char* destination;
    uint16_t destination_port;
    uint32_t by_address;
    uint32_t with_ports;
};

constexpr std::array<Vector, 8> microsoft_vectors{{
    {"66.9.149.187", 2794, "161.142.100.80", 1766, 0x323e8fc2, 0x51ccc178},
    {"199.92.111.2", 14230, "65.69.140.83", 4739, 0xd718262a, 0xc626b0ea},
    {"24.19.198.95", 12898, "12.22.207.184", 38024, 0xd2d0a5de, 0x5c2b394a},
    {"38.27.205.30", 48228, "209.142.163.6", 2217, 0x82989176, 0xafc7327f},
    {"153.39.163.191", 44251, "202.188.127.2", 1303, 0x5d1809c5, 0x10e828a2},
    {"3ffe:2501:200:1fff::7", 2794, "3ffe:2501:200:3::1", 1766, 0x2cc18cd5, 0x40207d3d},
    {"3ffe:501:8::260:97ff:fe40:efab", 14230, "ff02::1", 4739, 0x0f0c461c, 0xdde51bbf},
    {"3ffe:1900:4545:3:200:f8ff:fe21:67cf", 44251, "fe80::200:f8ff:fe21:67cf", 38024, 0x4b61e985,
     0x02d1feef},
}};

constexpr uint64_t by_address =
    IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
constexpr uint64_t by_port = IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP |
                             IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;

uint32_t hash_of(const Frame& frame, uint64_t fields) {
    const Rss rss{load<RssKey>(microsoft_key.data()), fields, false};
    return rss.hash(frame, parse_headers(frame, last_tunnel_on_receive)).value;
}

TEST(Rss, MatchesMicrosoftsVectors) {
    for (const Vector& vector : microsoft_vectors) {
        const int family = std::strchr(vector.source, ':') != nullptr ? AF_INET6 : AF_INET;
        Frame frame = family == AF_INET ? tcp4 : udp6;
        const Layer layer = parse_headers(frame, Tunnel::none).outer;
        inet_pton(family, vector.source, &frame[layer.addresses()]);
        inet_pton(family, vector.destination, &frame[layer.addresses() + layer.address_size()]);
        store_be16(&frame[layer.l4], vector.source_port);
        store_be16(&frame[layer.l4 + 2], vector.destination_port);
        EXPECT_EQ(hash_of(frame, by_address), vector.by_address) << vector.source;
        EXPECT_EQ(hash_of(frame, by_address | by_port), vector.with_ports) << vector.source;
    }
}

TEST(Rss, LeavesOutTheFirstFragmentsPorts) {
    Frame fragment = tcp4;
    fragment[ethernet_header_size + 6] = 0x20;
    EXPECT_EQ(hash_of(fragment, by_address | by_port), hash_of(tcp4, by_address));
}

TEST(Rss, HashesInsideATunnelWhenAsked) {
    const uint64_t fields = by_address | by_port;
    EXPECT_EQ(hash_of(vxlan, fields | IBV_RX_HASH_INNER), hash_of(tcp4, fields));
    EXPECT_NE(hash_of(vxlan, fields), hash_of(tcp4, fields));
}

TEST(Checksums, AreJudgedAndFilledAsScapyDoes) {
    for (const Frame& good : {tcp4, udp6, vxlan}) {
        const Headers headers = parse_headers(good, last_tunnel_on_receive);
        const Layer& layer = headers.innermost();
        EXPECT_TRUE(ip_header_ok(good, layer) && transport_checksum_ok(good, layer));
        Frame frame = good;
        frame[layer.l4 + (layer.transport == Transport::tcp ? 16 : 6)] ^= 1;
        EXPECT_FALSE(transport_checksum_ok(frame, layer));
        if (layer.ip_version == 4) {
            frame[layer.l3 + 10] ^= 1;
            EXPECT_FALSE(ip_header_ok(frame, layer));
        }
        fill_checksums(frame, headers, {true, true, true, true});
        EXPECT_EQ(frame, good);
    }
}

TEST(Segmenter, CutsAsScapyWouldBuild) {
    const std::vector<Frame> expected{
        from_hex("02000000000102000000000208004500002e000700004006ee9bc6120001c613000103e807d00000"
                 "0064000000005090200060710000303132333435"),
        from_hex("02000000000102000000000208004500002d000800004006ee9bc6120001c613000103e807d00000"
                 "006a0000000050192000280c00003637383961")};
    std::vector<Frame> frames;
    Frame frame;
    for (Segmenter segmenter(tcp4, parse_headers(tcp4, last_tunnel_on_receive), 6);
         segmenter.next(frame);) {
        fill_checksums(frame, segmenter.headers(), {.ip = true, .transport = true});
        frames.push_back(frame);
    }
    EXPECT_EQ(frames, expected);
}

// Under AddressSanitizer, this also shows that nothing reads past the frame.
TEST(Headers, StayWithinDamagedFrames) {
    std::mt19937 random(1);
    for (unsigned round = 0; round < 20000; ++round) {
        const Frame& whole = *std::array{&tcp4, &udp6, &vxlan}[round % 3];
        const size_t size = ethernet_header_size + random() % (whole.size() - 13);
        Frame frame(whole.begin(), whole.begin() + static_cast<ptrdiff_t>(size));
        for (unsigned flips = random() % 4; flips > 0; --flips) {
            frame[random() % size] = random();
        }
        const Headers headers = parse_headers(frame, last_tunnel_on_receive);
        for (const Layer& layer : {headers.outer, headers.inner}) {
            ASSERT_LE(std::max({layer.l3, layer.l4, layer.payload, layer.end}), size) << round;
        }
        extract_fields(frame, headers);
        hash_of(frame, by_address | by_port);
        fill_checksums(frame, headers, {true, true, true, true});
    }
}

class SteeringTest : public testing::Test {
protected:
    Rule rule(unsigned level, Receiver* receiver, uint8_t ip_version = 0) {
        Rule made{level, {}, {}, {}, receiver};
        made.mask.set(match::ip_version, ip_version != 0 ? 0xf : 0);
        made.value.set(match::ip_version, ip_version);
        return made;
    }

    std::vector<Receiver*> receivers(const Frame& frame, bool kernel_wants_it = false) {
        current_run = state.get();
        state->interfaces[0].mac = kernel_wants_it ? load<Mac>(frame.data()) : Mac{};
        Verdict verdict;
        steering.steer(extract_fields(frame, parse_headers(frame, last_tunnel_on_receive)),
                       verdict);
        return verdict.receivers;
    }

    std::unique_ptr<RunState> state = std::make_unique<RunState>(Config{});
    RuleTables steering{0};
    Receiver first;
    Receiver second;
};

TEST_F(SteeringTest, TheLowestLevelWinsUntilItIsRemoved) {
    ASSERT_EQ(steering.add(rule(5, &first)), 0);
    ASSERT_EQ(steering.add(rule(1, &second, 6)), 0);
    EXPECT_EQ(receivers(tcp4), std::vector{&first});
    EXPECT_EQ(receivers(udp6), std::vector{&second});
    steering.remove(rule(1, &second, 6));
    EXPECT_EQ(receivers(udp6), std::vector{&first});
    steering.remove(rule(5, &first));
    EXPECT_FALSE(steering.has_program_rules());
}

TEST_F(SteeringTest, EqualRulesEachGetACopyButCannotDisagree) {
    ASSERT_EQ(steering.add(rule(0, &first)), 0);
    ASSERT_EQ(steering.add(rule(0, &second)), 0);
    EXPECT_EQ(receivers(tcp4).size(), 2U);
    EXPECT_EQ(steering.add(rule(0, nullptr)), EEXIST);
}

TEST_F(SteeringTest, LeftoversMissWhatTheKernelTakes) {
    ASSERT_EQ(steering.add(rule(Rule::leftovers, &first)), 0);
    EXPECT_EQ(receivers(tcp4, false), std::vector{&first});
    EXPECT_TRUE(receivers(tcp4, true).empty());
}

}  // namespace
}  // namespace mlxq::sim
