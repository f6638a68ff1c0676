// What stays bounded, however many peers there are or have been.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

struct Scale : TwoHosts {
    std::vector<Host*> crowd(unsigned count) {
        std::vector<Host*> hosts(count);
        std::ranges::generate(hosts, [&] { return &network.add_host(); });
        return hosts;
    }

    static std::string stranger(uint32_t number) {
        return BusinessCard{{{2}, 1000, {1, 2}}, 1400, number}.text();
    }
};

// The receiver is slower than its senders together, and now and then it pauses for as long as its
// background thread may.
TEST_F(Scale, IncastOfSmallMessagesFitsInTheReceiveQueue) {
    const std::vector<Host*> senders = crowd(100);
    size_t deepest = 0;
    const auto measure = [&] { deepest = std::max(deepest, b.arriving[control_lane].size()); };
    for (uint64_t tag = 0; tag < 2; ++tag) {
        for (Host* sender : senders) {
            for (const size_t size : {8, 1000, 30'000, 30'000}) {
                sender->send(b, tag, size);
                b.receive(*sender, tag, size);
            }
        }
        for (unsigned round = 0; b.pending > 0; ++round) {
            ASSERT_LT(round, 2000);
            measure();
            b.is_paused = round % 150 == 20;
            network.run_for(b.is_paused ? 10ms : 2us);
        }
        network.run_for(1s);  // The second burst starts on credits that are left from the first.
    }
    EXPECT_GT(b.counter("promotions"), 0);
    EXPECT_GT(deepest, 300);
    EXPECT_LE(deepest, b.ring_size);
}

TEST_F(Scale, IdlePeersGiveCreditsUpAndGetThemBack) {
    const auto burst = [&] {
        network.run_for(10ms);
        const uint64_t before = a.counter("frames_sent");
        for (unsigned count = 0; count < 16; ++count) {
            a.send(b, 9, 8);
        }
        return a.counter("frames_sent") - before;
    };
    pass(a, b, 8);
    const std::vector<Host*> others = crowd(95);
    for (Host* other : others) {
        other->send(b, 0, 8);
    }
    EXPECT_EQ(burst(), 4);
    for (Host* other : others) {
        other->engine.leave();
    }
    network.run_for(10ms);
    a.send(b, 9, 8);
    EXPECT_EQ(burst(), 16);
}

TEST_F(Scale, UnexpectedMessagesHaveATotalBoundAndShutNobodyOut) {
    const Settings limits{.unexpected_bytes = 20'000, .unexpected_messages = 500};
    Host& server = network.add_host(limits);
    const std::vector<Host*> senders = crowd(50);
    for (Host* sender : senders) {
        for (unsigned count = 0; count < 150; ++count) {
            sender->send(server, 0, eager_size);
        }
        network.run_for(500us);
    }
    EXPECT_GT(server.counter("unexpected_bytes"), 4 * limits.unexpected_bytes);
    EXPECT_LE(server.counter("unexpected_bytes"), 32 * limits.unexpected_bytes);
    EXPECT_LE(server.counter("unexpected_messages"), 2 * 500 + 64 * senders.size());

    a.send(server, 1, eager_size);
    const Operation& newcomers = server.receive(a, 1, eager_size);
    network.run_for(1ms);
    EXPECT_TRUE(newcomers.is(Status::ok));
    for (unsigned count = 0; count < 150 * senders.size(); ++count) {
        server.receive(Pattern(), eager_size);
    }
    ASSERT_TRUE(network.finish());
    EXPECT_EQ(server.counter("unexpected_bytes") + server.counter("peer_failures"), 0);
}

TEST_F(Scale, OnePeerOfManyMayStillLeaveMostOfItsOwnLimit) {
    for (Host* other : crowd(20)) {
        pass(*other, b, 8);
    }
    for (size_t sent = 0; sent < 3 << 20; sent += packetized_size) {
        a.send(b, 1, packetized_size);
    }
    EXPECT_TRUE(network.finish());
    EXPECT_EQ(a.counter("rendezvous_sends"), 0);
}

TEST_F(Scale, NumbersOfRemovedPeersAreUsedAgain) {
    Host& small = network.add_host({.max_peers = 3});
    for (uint32_t round = 0; round < 1000; ++round) {
        const PeerId peer = small.engine.add_peer(stranger(round));
        ASSERT_EQ(peer, 0);
        small.engine.remove_peer(peer);
    }
    for (unsigned round = 0; round < 10; ++round) {
        Host& client = network.add_host();
        pass(small, client, packetized_size);
        small.engine.remove_peer(small.id_of(client));
        network.run_for(1s);
    }
    EXPECT_EQ(small.counter("connections_closed"), 10);
    EXPECT_TRUE(small.engine.abandon());
}

TEST_F(Scale, StrangersThatHaveClosedMakeRoomUnlessTheyAreKept) {
    for (const bool keeps_strangers : {true, false}) {
        Host& server = network.add_host({.max_peers = 3});
        if (!keeps_strangers) {
            server.engine.forget_strangers();
        }
        for (unsigned round = 0; round < 10; ++round) {
            Host& client = network.add_host();
            server.receive({.tag = 1}, 8);
            client.send(server, 1, 8);
            network.run_for(1ms);
            client.engine.disconnect(client.id_of(server));
            network.run_for(1s);
        }
        EXPECT_EQ(server.counter("connections_opened"), keeps_strangers ? 3 : 10);
    }
}

TEST_F(Scale, PeerThatFailsAfterItsRemovalWorksWhenItIsAddedAgain) {
    pass(a, b, 8);
    network.run_for(1ms);
    b.is_running = false;
    a.engine.remove_peer(a.id_of(b));
    network.run_for(2 * Settings().peer_timeout);
    EXPECT_EQ(a.counter("peer_failures"), 1);

    b.is_running = true;
    EXPECT_EQ(a.engine.status(a.id_of(b)), Status::ok);
    a.send(b, 7, 8);
    network.run_for(1s);
    EXPECT_TRUE(b.engine.probe({.tag = 7}));
}

TEST_F(Scale, RemovedPeerKeepsItsNumberWhileAnythingNamesIt) {
    const PeerId peer = b.id_of(a);
    uint32_t strangers = 0;
    const auto is_reclaimed = [&] { return b.engine.add_peer(stranger(++strangers)) == peer; };
    a.send(b, 1, 8);
    network.run_for(1ms);
    b.engine.remove_peer(peer);
    EXPECT_FALSE(is_reclaimed()) << "it is closing";
    network.run_for(1s);
    EXPECT_FALSE(is_reclaimed()) << "its message waits";
    b.receive({.tag = 1}, 8);
    EXPECT_FALSE(is_reclaimed()) << "a completion waits";
    b.progress();
    EXPECT_EQ(b.id_of(a), peer);
    EXPECT_FALSE(is_reclaimed()) << "it was added again";
    b.engine.remove_peer(peer);
    EXPECT_TRUE(is_reclaimed());
    pass(a, b, 8);
}

}  // namespace
}  // namespace mlxq::msg::test
