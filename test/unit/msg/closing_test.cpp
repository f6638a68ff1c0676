// Connections: how they begin and end, and what becomes of operations when a peer goes.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

struct Closing : TwoHosts {
    // As Endpoint::close does, and then the process ends.
    bool close(Host& host) {
        host.engine.leave();
        network.run_until([&] { return host.engine.has_left(); }, timeout);
        const bool has_all_arrived = host.engine.abandon();
        host.progress();
        host.is_running = false;
        return has_all_arrived;
    }

    const Duration timeout = Settings().peer_timeout;
};

TEST_F(Closing, ConnectionIsMadeOnFirstUseAndIsSilentWhenIdle) {
    a.id_of(b);
    network.run_for(100ms);
    EXPECT_EQ(a.counter("frames_sent"), 0);
    pass(a, b, 8);
    network.run_for(1ms);
    const uint64_t sent = a.counter("frames_sent");
    network.run_for(2 * timeout);
    EXPECT_EQ(a.counter("frames_sent"), sent);
    EXPECT_EQ(a.engine.status(a.id_of(b)), Status::ok);
}

TEST_F(Closing, BothSidesConnectAtOnce) {
    b.send(a, 5, 8);
    a.receive(b, 5, 8);
    pass(a, b, 8);
    EXPECT_EQ(a.counter("connections_opened"), 1);
    EXPECT_EQ(b.counter("connections_opened"), 1);
}

TEST_F(Closing, LastSendsAreNotLost) {
    network.weather.loss = 0.3;
    for (unsigned round = 0; round < 20; ++round) {
        Host& sender = network.add_host();
        std::vector<std::pair<Operation*, Operation*>> messages;
        messages.reserve(each_protocol.size());
        for (const size_t size : each_protocol) {
            messages.emplace_back(&sender.send(b, size, size), &b.receive(sender, size, size));
        }
        ASSERT_TRUE(sender.engine.inject(sender.id_of(b), {1}, {}));
        EXPECT_TRUE(close(sender));
        network.run_for(1ms);
        for (const auto& [send, receive] : messages) {
            ASSERT_TRUE(send->is(Status::ok) && receive->received() == send->data);
        }
        const Operation& last = b.receive(sender, 1, 0);
        const Operation& too_many = b.receive(sender, 1, 0);
        ASSERT_TRUE(network.finish());
        EXPECT_TRUE(last.is(Status::ok) && too_many.is(Status::closed));
    }
    network.run_for(2s);
    EXPECT_EQ(b.counter("connections_closed"), 20);
    EXPECT_EQ(b.counter("peer_failures"), 0);
}

TEST_F(Closing, NeitherWaitsForAMatchThatCannotCome) {
    const Operation& to_b = a.send(b, 1, rendezvous_size);
    const Operation& to_a = b.send(a, 1, rendezvous_size);
    const Operation& receive = a.receive(b, 2, 8);
    network.run_for(1ms);
    const Time start = network.now();
    b.engine.leave();
    close(a);
    EXPECT_LT(network.now() - start, 1ms);
    EXPECT_TRUE(to_a.is(Status::closed) && to_b.is(Status::closed));
    EXPECT_TRUE(receive.is(Status::cancelled));

    // As a callback might, during the close.
    const Operation& late_send = a.send(b, 3, 8);
    const Operation& late_receive = a.receive(Pattern(), 8);
    EXPECT_FALSE(a.engine.inject(a.id_of(b), {}, {}));
    a.progress();
    EXPECT_TRUE(late_send.is(Status::cancelled) && late_receive.is(Status::cancelled));
}

TEST_F(Closing, CloseSaysWhenSomethingMayNotHaveArrived) {
    pass(a, b, 8);
    b.is_running = false;
    a.send(b, 1, 8);
    const Time start = network.now();
    EXPECT_FALSE(close(a));
    EXPECT_LT(network.now() - start, timeout / 9);
}

TEST_F(Closing, CloseWaitsLongerWherePeersHaveNoThread) {
    Host& manual = network.add_host({.background_interval = 0ms});
    manual.send(b, 1, 8);
    manual.engine.leave();
    b.is_paused = true;
    network.run_for(timeout / 2);
    b.is_paused = false;
    EXPECT_TRUE(close(manual));
}

TEST_F(Closing, PeerThatDiedWithNothingOwedSpoilsNoClose) {
    pass(a, b, 8);
    network.run_for(1ms);
    b.is_running = false;
    EXPECT_TRUE(close(a));
}

TEST_F(Closing, LostGoodbyeIsNoFailureToOneThatLeaves) {
    pass(a, b, 8);
    network.filter = [&](const Datagram& datagram) {
        return !(datagram.source.is(b.business_card.address) && carries(datagram, Op::close));
    };
    b.engine.disconnect(b.id_of(a));
    a.engine.leave();
    network.run_for(2 * timeout);
    EXPECT_TRUE(a.engine.has_left());
    EXPECT_EQ(a.counter("peer_failures"), 0);
}

TEST_F(Closing, DisconnectKeepsTheOrderAndOldFramesStayOut) {
    std::vector<Datagram> old;
    network.filter = [&](const Datagram& datagram) {
        old.push_back(datagram);
        return true;
    };
    pass(a, b, eager_size, 50);
    pass(a, b, rendezvous_size);
    a.engine.disconnect(a.id_of(b));
    network.run_for(1ms);
    EXPECT_EQ(b.counter("connections_closed"), 1);
    network.filter = nullptr;
    pass(a, b, eager_size, 50);

    for (const Datagram& datagram : old) {
        network.carry(datagram);
    }
    network.run_for(1ms);
    EXPECT_GE(a.counter("stale_frames") + b.counter("stale_frames"), old.size());
    EXPECT_EQ(b.counter("unexpected_messages"), 0);
    pass(a, b, rendezvous_size);
    EXPECT_EQ(b.counter("connections_opened"), 2);
}

TEST_F(Closing, DeadPeerFailsEveryKindOfPendingOperationInTime) {
    Host& bystander = network.add_host();
    b.send(a, 1, rendezvous_size);
    b.send(a, 2, rendezvous_size);
    std::vector<Operation*> doomed{&a.send(b, 3, rendezvous_size), &a.receive(b, 4, 8)};
    const Operation& wildcard = a.receive({.tag = 4}, 8);
    network.run_for(1ms);
    b.is_running = false;
    doomed.push_back(&a.receive(b, 1, rendezvous_size));
    doomed.push_back(&a.send(b, 5, 8, Until::delivered));
    doomed.push_back(&a.send(b, 6, packetized_size));
    doomed.push_back(&a.send(b, 7, 8));

    network.run_for(timeout * 9 / 10);
    EXPECT_EQ(a.pending, doomed.size() + 1);
    network.run_for(timeout / 10 + 2ms);
    // Later ones fail at once, as does a receive of a message that can never be fetched.
    doomed.push_back(&a.send(b, 8, 8));
    doomed.push_back(&a.receive(b, 9, 8));
    doomed.push_back(&a.receive({.tag = 2}, rendezvous_size));
    EXPECT_FALSE(a.engine.inject(a.id_of(b), {}, {}));
    a.progress();
    for (const Operation* operation : doomed) {
        EXPECT_TRUE(operation->is(Status::unreachable));
    }
    EXPECT_EQ(a.counter("fragments_in_use"), 0);

    bystander.send(a, 4, 8);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(wildcard.is(Status::ok));
}

TEST_F(Closing, PeerThatWasNeverThereFailsInTime) {
    Host& other = network.add_host();
    b.is_running = other.is_running = false;
    const Operation& send = a.send(b, 0, 8);
    const Operation& receive = a.receive(other, 0, 8);
    ASSERT_TRUE(network.finish(timeout + 2ms));
    EXPECT_TRUE(send.is(Status::unreachable) && receive.is(Status::unreachable));
}

TEST_F(Closing, ProbingNoticesADeadPeer) {
    pass(a, b, 8);
    network.run_for(timeout);
    b.is_running = false;
    const PeerId peer = a.id_of(b);
    EXPECT_TRUE(network.run_until(
        [&] { return !a.engine.probe({peer}) && a.engine.status(peer) == Status::unreachable; },
        timeout + 2ms));
}

TEST_F(Closing, PathThatDropsOnlyLongFramesFailsInTime) {
    network.filter = [](const Datagram& datagram) { return datagram.bytes.size() < 1000; };
    const Operation& send = a.send(b, 0, rendezvous_size);
    const Operation& receive = b.receive(a, 0, rendezvous_size);
    ASSERT_TRUE(network.finish(timeout * 6 / 5));
    EXPECT_TRUE(send.is(Status::unreachable) && receive.is(Status::reset));
}

TEST_F(Closing, RestartedPeerIsNoticedAndIsANewPeer) {
    pass(a, b, 8, 50);
    const Operation& receive = a.receive(b, 0, 8);
    Host& again = network.restart(b);
    ASSERT_TRUE(network.finish(timeout / 8 + 2ms));
    EXPECT_TRUE(receive.is(Status::reset));

    a.engine.disconnect(a.id_of(b));
    const Operation& send = a.send(b, 0, 8);
    ASSERT_TRUE(network.finish(1ms));
    EXPECT_TRUE(send.is(Status::reset));
    EXPECT_NE(a.id_of(again), a.id_of(b));
    pass(a, again, 8);
}

TEST_F(Closing, FailureLastsUntilItIsForgotten) {
    pass(a, b, 8);
    network.weather.loss = 1;
    a.send(b, 1, 8, Until::delivered);
    ASSERT_TRUE(network.finish(2 * timeout));
    network.weather.loss = 0;
    EXPECT_EQ(a.engine.status(a.id_of(b)), Status::unreachable);

    a.engine.disconnect(a.id_of(b));
    const Operation& send = a.send(b, 2, 8, Until::delivered);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(send.is(Status::ok));
    EXPECT_EQ(b.engine.status(b.id_of(a)), Status::reset);
    EXPECT_TRUE(b.engine.probe({.tag = 2}) && !b.engine.probe({.tag = 1}));
}

TEST_F(Closing, LongWaitOnALossyPathIsNoFailure) {
    network.weather.loss = 0.2;
    const Operation& receive = b.receive(a, 1, 8);
    network.run_for(10 * timeout);
    a.send(b, 1, 8);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(receive.is(Status::ok));
}

TEST_F(Closing, JobThatWasSuspendedGoesOn) {
    const Operation& send = a.send(b, 0, 1 << 20);
    b.receive(a, 0, 1 << 20);
    network.run_for(100us);
    network.skip(24h);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(send.is(Status::ok));
}

}  // namespace
}  // namespace mlxq::msg::test
