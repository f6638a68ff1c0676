// Credits, priority, the fast set, and the bounds on memory.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

using Flow = TwoHosts;

TEST_F(Flow, SendsPastTheCreditsWaitInTheBacklog) {
    pass(a, b, 1);
    network.run_for(1ms);
    const uint64_t before = a.counter("frames_sent");
    for (unsigned tag = 0; tag < 40; ++tag) {
        a.send(b, tag, eager_size);
    }
    EXPECT_EQ(a.counter("frames_sent") - before, 16);
    EXPECT_EQ(a.counter("fragments_in_use"), 16);
    EXPECT_GE(a.counter("backlogged_sends"), 24);
    ASSERT_TRUE(network.finish());
    network.run_for(1ms);
    EXPECT_EQ(b.counter("unexpected_messages"), 40);
    EXPECT_EQ(a.counter("fragments_in_use"), 0);
}

TEST_F(Flow, CreditsRideOnTraffic) {
    for (unsigned round = 0; round < 200; ++round) {
        pass(a, b, 8);
        pass(b, a, 8);
    }
    // Besides the messages: a greeting, and news of the promotion.
    EXPECT_LE(a.counter("frames_sent"), 200 + 3);
}

TEST_F(Flow, InjectRefusesRatherThanGrowWithoutBound) {
    unsigned taken = 0;
    while (taken < 2000 && a.engine.inject(a.id_of(b), {}, {})) {
        ++taken;
    }
    EXPECT_EQ(taken, 1024);
    network.run_for(10ms);
    EXPECT_EQ(b.counter("unexpected_messages"), taken);
    EXPECT_TRUE(a.engine.inject(a.id_of(b), {}, {}));
}

TEST_F(Flow, SendingDrivesProgressPastTheThreshold) {
    for (unsigned count = 0; count < Settings().send_threshold; ++count) {
        a.send(b, 0, 1);
    }
    EXPECT_EQ(a.polls[control_lane], 0);
    a.send(b, 0, 1);
    EXPECT_EQ(a.polls[control_lane], 1);
}

TEST_F(Flow, SoDoesAnInjectThatLeavesAtOnce) {
    for (unsigned count = 0; count <= Settings().send_threshold; ++count) {
        a.send(b, 0, 1, Until::matched);
    }
    network.run_for(10ms);
    const unsigned polls = a.polls[control_lane];
    a.inject(b, 1, 1);
    EXPECT_EQ(b.arriving[control_lane].size(), 1);
    EXPECT_GT(a.polls[control_lane], polls);
}

TEST_F(Flow, BusyPeerGetsShortHeadersThatLeaveOutWhatRepeats) {
    size_t last_size = 0;
    network.filter = [&](const Datagram& datagram) {
        last_size = carries(datagram, Op::eager) ? datagram.bytes.size() : last_size;
        return true;
    };
    pass(a, b, 8);
    EXPECT_EQ(last_size, sizeof(Header) + 1 + 9 + 8 + crc_size);
    for (unsigned round = 0; round < 40; ++round) {
        pass(a, b, 8);
    }
    EXPECT_EQ(last_size, sizeof(ShortHeader) + 1 + 8 + crc_size);
    pass(a, b, 8, 2);
    EXPECT_EQ(last_size, sizeof(ShortHeader) + 1 + 9 + 8 + crc_size);
    EXPECT_EQ(b.counter("promotions"), 1);
    EXPECT_EQ(b.counter("fragments_in_use"), control_span);
}

TEST_F(Flow, SlowPeerIsNotPromoted) {
    for (unsigned round = 0; round < 70; ++round) {
        pass(a, b, 8);
        network.skip(10ms);
    }
    EXPECT_EQ(b.counter("promotions"), 0);
}

TEST_F(Flow, FullFastSetRefusesUntilAMemberIsIdle) {
    Host& server = network.add_host({.fast_peers = 1});
    pass(a, server, 8, 100);
    pass(b, server, 8, 100);
    EXPECT_GT(a.counter("short_frames_sent"), 0);
    EXPECT_EQ(b.counter("short_frames_sent"), 0);
    EXPECT_GT(server.counter("promotions_refused"), 0);

    network.run_for(2s);
    network.filter = [&](const Datagram& datagram) {
        return !datagram.destination.is(a.business_card.address);
    };
    pass(b, server, 8, 100);
    EXPECT_GT(b.counter("short_frames_sent"), 0);
    EXPECT_EQ(server.counter("demotions"), 1);

    // It has not heard that its slot is another's.
    network.filter = nullptr;
    pass(a, server, 8, 100);
    EXPECT_GT(server.counter("foreign_frames"), 0);
}

TEST_F(Flow, UnexpectedMessagesNeverBlockALaterMatch) {
    constexpr unsigned count = 100'000;
    Data payload = pattern_of(1000, 0), room(payload.size());
    const iovec from{payload.data(), payload.size()}, to{room.data(), room.size()};
    const PeerId destination = a.id_of(b);
    for (uint64_t tag = 1; tag <= count; ++tag) {
        a.engine.send(destination, {tag}, {&from, 1}, {});
    }
    pass(a, b, eager_size);
    EXPECT_EQ(b.counter("unexpected_messages"), count);
    EXPECT_LE(b.counter("unexpected_bytes"), Settings().unexpected_bytes);

    // The newest first, which is the worst order for a queue.
    unsigned intact = 0;
    const PeerId source = b.id_of(a);
    for (uint64_t tag = count; tag > 0; --tag) {
        b.engine.receive({source, tag}, {&to, 1}, [&](const Completion& result) {
            intact += result.status == Status::ok && result.received == room.size() ? 1 : 0;
        });
    }
    EXPECT_LT(b.counter("match_steps"), 4 * count);
    EXPECT_TRUE(network.run_until([&] { return intact == count; }));
    EXPECT_TRUE(room == payload);
    EXPECT_EQ(b.counter("unexpected_bytes"), 0);

    const uint64_t eager = a.counter("eager_sends");
    pass(a, b, eager_size);
    EXPECT_EQ(a.counter("eager_sends"), eager + 1);
}

TEST_F(Flow, BoundsOnUnexpectedMessagesOutlastAConnection) {
    Host& c = network.add_host({.unexpected_bytes = 2500, .unexpected_messages = 8});
    for (unsigned tag = 0; tag < 12; ++tag) {
        a.send(c, tag, tag < 2 ? eager_size : 100);
        network.run_for(1ms);
        if (tag < 6) {
            a.engine.disconnect(a.id_of(c));
            network.run_for(1ms);
        }
    }
    EXPECT_EQ(c.counter("unexpected_messages"), 8);
    EXPECT_EQ(c.counter("unexpected_bytes"), 2 * eager_size);
    EXPECT_EQ(a.pending, 4);
    for (unsigned tag = 0; tag < 12; ++tag) {
        c.receive(a, tag, eager_size);
    }
    EXPECT_TRUE(network.finish());
    EXPECT_EQ(c.counter("peer_failures"), 0);
}

TEST_F(Flow, EarlyFramesFromManyPeersShareBoundedMemory) {
    b.ring_size = 8192;  // Or the credits would be the tighter bound.
    network.filter = [](const Datagram& datagram) {
        const Header header = parsed(datagram).header;
        return header.kind != Kind::control || header.sequence != first_sequence;
    };
    for (unsigned count = 0; count < 100; ++count) {
        Host& sender = network.add_host();
        sender.send(b, 0, packetized_size);
        b.receive(sender, 0, packetized_size);
    }
    network.run_for(1ms);
    EXPECT_EQ(b.counter("fragments_in_use"), 1024);
    EXPECT_GT(b.counter("unbuffered_frames"), 0);
    network.filter = nullptr;
    EXPECT_TRUE(network.finish());
    EXPECT_EQ(b.counter("fragments_in_use"), 0);
}

TEST_F(Flow, RoundThatDeliversAMessageAlsoSendsTheAcknowledgementThatItsSenderAwaits) {
    pass(a, b, 8);
    network.run_for(1ms);
    const Operation& receive = b.receive(a, 1, 8);
    const Operation& send = a.send(b, 1, 8, Until::delivered);
    network.run_until([&] { return receive.result.has_value(); }, 1ms);
    b.is_running = false;
    network.run_for(1ms);
    EXPECT_TRUE(send.result);
}

}  // namespace
}  // namespace mlxq::msg::test
