// Business cards, and frames that are not what they should be.
#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

// With no CRC, a frame that a test has changed gets as far as the protocol.
struct Frames : TwoHosts {
    Frames() : TwoHosts({.crc = false}) {}
};

TEST(BusinessCard, LongestFitsAndComesBack) {
    const BusinessCard business_card{
        {{0xff, 0xee, 0xdd, 0xcc, 0xbb, 0xaa}, UINT32_MAX, {65534, 65535}}, 4096, 0xfedcba98, true};
    const std::string text = "mlxq1:ffeeddccbbaa:255.255.255.255:65534:65535:4096:fedcba98:c";
    EXPECT_EQ(business_card.text(), text);
    EXPECT_LE(text.size(), max_card_length);
    EXPECT_EQ(BusinessCard::parse(text).value().text(), text);
}

TEST(BusinessCard, SurvivesCopyingButNotDamage) {
    const std::string text = "mlxq1:02000000000a:10.0.0.1:4000:4001:1400:00c0ffee:n";
    for (const std::string& same :
         {" " + text + "\r\n", text + std::string(9, '\0'),
          std::string("MLXQ1:02000000000A:10.0.0.1:4000:4001:1400:00C0FFEE:N")}) {
        EXPECT_EQ(BusinessCard::parse(same).value().text(), text);
    }
    for (size_t size = 0; size < text.size(); ++size) {
        EXPECT_FALSE(BusinessCard::parse(text.substr(0, size))) << size;
    }
    const std::pair<std::string, std::string> damage[]{
        {"mlxq1", "mlxq2"},  {"10.0.0.1", "10.0.0.256"},
        {":4000", ":70000"}, {":4001", ":0"},
        {"1400", "4097"},    {"1400", "255"},
        {":n", ":x"},        {":n", ":n:n"}};
    for (const auto& [part, other] : damage) {
        EXPECT_FALSE(
            BusinessCard::parse(std::string(text).replace(text.find(part), part.size(), other)))
            << other;
    }
}

TEST(Crc, IsCastagnolisWhereverTheBytesLie) {
    for (size_t offset = 0; offset < 8; ++offset) {
        const std::string text = std::string(offset, ' ') + "123456789";
        EXPECT_EQ(crc32c(std::as_bytes(std::span(text)).subspan(offset)), 0xe3069283);
    }
}

TEST(Crc, AgreesWithTheBitwiseDefinitionAtEveryShortLength) {
    const Data data = pattern_of(200, 1);
    uint32_t crc = UINT32_MAX;
    for (size_t size = 0; size < data.size(); ++size) {
        EXPECT_EQ(crc32c(std::span(data).first(size)), ~crc) << size;
        crc ^= static_cast<uint8_t>(data[size]);
        for (int bit = 0; bit < 8; ++bit) {
            crc = crc >> 1 ^ (crc & 1) * 0x82f6'3b78;
        }
    }
}

#ifdef __x86_64__
// XGETBV's register 1 says which parts of the vector registers are in use. A switch of tasks may
// set its bits, so one clear reading is enough.
[[gnu::target("xsave,avx")]] bool leaves_upper_halves_clear(void (*work)()) {
    constexpr uint64_t upper_ymm_and_zmm = 1 << 2 | 1 << 6;
    for (int attempt = 0; attempt < 100; ++attempt) {
        _mm256_zeroupper();
        work();
        if ((_xgetbv(1) & upper_ymm_and_zmm) == 0) {
            return true;
        }
    }
    return false;
}

TEST(Crc, LeavesSseCodeAtFullSpeed) {
    constexpr unsigned has_register_1 = 1 << 2;
    unsigned features = 0;
    unsigned unused = 0;
    __get_cpuid_count(0xd, 1, &features, &unused, &unused, &unused);
    if (!__builtin_cpu_supports("avx") || (features & has_register_1) == 0 ||
        !leaves_upper_halves_clear([] {})) {
        GTEST_SKIP() << "this processor does not say which registers are in use";
    }
    static const Data data = pattern_of(4096, 1);
    EXPECT_TRUE(leaves_upper_halves_clear([] { crc32c(data); }));
}
#endif

struct Forgery : Frames {
    // A's next frame, which B has not seen.
    Forgery() {
        pass(a, b, 8);
        network.run_for(1ms);
        network.filter = [&](const Datagram& datagram) {
            next = datagram;
            return false;
        };
        send = &a.send(b, 1, 8);
        network.filter = nullptr;
    }

    uint64_t count_after(const char* counter, const Datagram& datagram) {
        const uint64_t before = b.counter(counter);
        b.arriving[control_lane].emplace(network.now(), datagram);
        b.progress();
        return b.counter(counter) - before;
    }

    Datagram with(size_t offset, const auto& part) const {
        Datagram changed = next;
        put(&changed.bytes[offset], part);
        return changed;
    }

    Datagram with(const Record& record) const {
        Datagram changed = next;
        changed.bytes.resize(max_frame_size);
        changed.bytes.resize(record.write_head(&changed.bytes[sizeof(Header)]) -
                             changed.bytes.data());
        return changed;
    }

    Datagram next;
    Operation* send;
};

TEST_F(Forgery, IsCountedAndDroppedAndTheConnectionGoesOn) {
    for (size_t size = 0; size < sizeof(Header) + 10; ++size) {
        Datagram cut = next;
        cut.bytes.resize(size);
        EXPECT_EQ(count_after("malformed_frames", cut), 1) << size;
    }
    for (const Datagram& malformed :
         {with(offsetof(Header, version), uint8_t{2}), with(offsetof(Header, kind), uint8_t{9}),
          with(offsetof(Header, flags), uint8_t{0x10}), with(sizeof(Header), uint8_t{0x3f}),
          with(offsetof(Header, sequence), first_sequence + 1 + control_span),
          with(offsetof(Header, awaited), first_sequence + 1),
          with(offsetof(Header, kind), Kind::bulk)}) {
        EXPECT_EQ(count_after("malformed_frames", malformed), 1);
    }
    EXPECT_EQ(count_after("stale_frames", with(offsetof(Header, to), 7U)), 1);
    EXPECT_EQ(count_after("stale_frames", with(offsetof(Header, from), 7U)), 1);
    EXPECT_EQ(count_after("corrupt_frames", with(offsetof(Header, flags), has_crc)), 1);
    Datagram stranger = next;
    stranger.source.ports[control_lane] = 9;
    EXPECT_EQ(count_after("foreign_frames", stranger), 1);
    EXPECT_EQ(b.counter("unexpected_messages"), 0);

    const Operation& receive = b.receive(a, 1, 8);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(receive.received() == send->data);
}

struct Nonsense : Forgery, testing::WithParamInterface<Op> {};

TEST_P(Nonsense, FailsThePeerAndTouchesNothing) {
    const Operation& others = b.receive({.tag = 9}, 8);
    const Record record{.op = GetParam(), .send = others.ticket, .size = 1 << 30};
    EXPECT_EQ(count_after("malformed_frames", with(record)), 1);
    EXPECT_EQ(b.engine.status(b.id_of(a)), Status::reset);
    EXPECT_FALSE(others.result);
}

INSTANTIATE_TEST_SUITE_P(, Nonsense,
                         testing::Values(Op::first, Op::more, Op::clear, Op::done, Op::dropped,
                                         Op::access, Op::source, Op::answer, Op::denied),
                         [](const auto& info) { return std::to_string(int(info.param)); });

TEST_F(Frames, PieceOutsideItsReceiveIsDropped) {
    unsigned pieces = 0;
    network.filter = [&](Datagram& datagram) {
        if (parsed(datagram).header.kind == Kind::bulk && ++pieces <= 3) {
            const uint64_t offsets[]{rendezvous_size - 1, rendezvous_size + 1, UINT64_MAX - 10};
            put(&datagram.bytes[sizeof(Header) + offsetof(Placement, offset)], offsets[pieces - 1]);
        }
        return true;
    };
    pass(a, b, rendezvous_size);
    EXPECT_EQ(b.counter("malformed_frames"), 3);
}

}  // namespace
}  // namespace mlxq::msg::test
