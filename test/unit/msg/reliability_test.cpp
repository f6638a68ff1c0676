// Loss, repeats, reordering, corruption and crowds.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

using Reliability = TwoHosts;

// Random traffic between all hosts, some of it unexpected, and then an orderly end.
void exchange_at_random(Network& network, unsigned count, bool reconnects) {
    struct Message {
        Host& from;
        Host& to;
        const Operation& send;
        const Operation* receive;
    };
    std::vector<Message> messages;
    size_t posted = 0;
    // Each takes the next from its source, whatever the tag, so any change of order shows.
    const auto post_until = [&](size_t end) {
        for (; posted < end; ++posted) {
            auto& [from, to, send, receive] = messages[posted];
            receive = &to.receive({to.id_of(from), 0, UINT64_MAX}, send.data.size());
        }
    };
    auto& dice = network.dice;
    while (messages.size() < count) {
        Host& from = network.hosts[dice() % network.hosts.size()];
        Host& to = network.hosts[dice() % network.hosts.size()];
        const size_t size = dice() % (2 << dice() % (reconnects ? 13 : 17));
        const auto until = static_cast<Until>(dice() % (reconnects ? 2 : 3));
        const uint64_t tag = dice() % 2;
        const Operation* injected =
            size <= max_inject_size && network.chance(0.7) ? from.inject(to, tag, size) : nullptr;
        messages.push_back(
            {from, to, injected != nullptr ? *injected : from.send(to, tag, size, until), nullptr});
        if (network.chance(0.3)) {
            post_until(posted + dice() % (messages.size() - posted + 1));
            network.run_for(Duration(dice() % 50'000));
        }
        if (reconnects && network.chance(0.1)) {
            from.engine.disconnect(from.id_of(to));
        }
    }
    post_until(count);
    ASSERT_TRUE(network.finish(60s));
    for (const auto& [from, to, send, receive] : messages) {
        ASSERT_TRUE(send.is(Status::ok) && receive->is(Status::ok));
        ASSERT_TRUE(receive->received() == send.data);
        ASSERT_EQ(receive->result->label.tag, send.result->label.tag);
    }
    for (Host& host : network.hosts) {
        host.engine.leave();
    }
    ASSERT_TRUE(network.run_until([&] {
        return std::ranges::all_of(network.hosts,
                                   [](Host& host) { return host.engine.has_left(); });
    }));
    for (Host& host : network.hosts) {
        EXPECT_TRUE(host.engine.abandon());
        EXPECT_EQ(host.counter("fragments_in_use"), 0);
        EXPECT_EQ(host.counter("unexpected_messages"), 0);
        EXPECT_EQ(host.counter("peer_failures"), 0);
    }
}

struct Storm : testing::TestWithParam<std::pair<const char*, Weather>> {};

// --gtest_repeat=N --gtest_shuffle gives each repetition other seeds.
TEST_P(Storm, EveryMessageArrivesOnceWholeAndInOrder) {
    const Weather& weather = GetParam().second;
    const int base = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
    for (unsigned seed = 4 * base; seed < 4U * base + 4 && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        Network network(seed, weather);
        const bool reconnects = seed % 2 == 1;
        for (unsigned count = 0; count < 3; ++count) {
            network.add_host({.unexpected_bytes = reconnects ? 4U << 20 : 50'000, .fast_peers = 2});
        }
        exchange_at_random(network, 600, reconnects);
    }
}

const std::pair<const char*, Weather> storms[]{
    {"calm", {}},
    {"loss", {.loss = 0.01}},
    {"heavy_loss", {.loss = 0.3}},
    {"repeats", {.repeats = 0.3}},
    {"reordering", {.reordering = 0.3}},
    {"corruption", {.corruption = 0.1}},
    {"busy_wire", {.busy = 0.5}},
    {"far", {.loss = 0.02, .latency = 2ms}},
    {"all", {.loss = 0.1, .repeats = 0.1, .reordering = 0.2, .corruption = 0.05, .busy = 0.1}},
};
INSTANTIATE_TEST_SUITE_P(, Storm, testing::ValuesIn(storms),
                         [](const auto& info) { return info.param.first; });

TEST_F(Reliability, OnlyWhatWasLostIsSentAgain) {
    unsigned frames = 0, lost = 0;
    network.filter = [&](const Datagram& datagram) {
        const Kind kind = parsed(datagram).header.kind;
        const bool is_lost = datagram.source.is(a.business_card.address) &&
                             (kind == Kind::bulk || kind == Kind::control) && ++frames % 50 == 0;
        lost += is_lost ? 1 : 0;
        return !is_lost;
    };
    pass(a, b, 2 << 20);
    pass(a, b, packetized_size, 20);
    EXPECT_GT(lost, 30);
    EXPECT_EQ(a.counter("retransmissions"), lost);
    EXPECT_EQ(b.counter("repeated_frames"), 0);
}

TEST_F(Reliability, InjectedMessageLeavesAtOnceAndOutlivesAnyMishap) {
    pass(a, b, 8);
    for (const Weather& weather : {Weather{}, Weather{.loss = 1}, Weather{.busy = 1}}) {
        network.run_for(1s);
        network.weather = weather;
        const Operation* sent = a.inject(b, 1, max_inject_size);
        ASSERT_NE(sent, nullptr);
        EXPECT_EQ(b.arriving[control_lane].size(), weather.loss + weather.busy == 0 ? 1 : 0);
        network.weather = {};
        const Operation& receive = b.receive(a, 1, max_inject_size);
        ASSERT_TRUE(network.finish(5ms));
        EXPECT_TRUE(receive.received() == sent->data);
    }
}

TEST_F(Reliability, TimeoutFollowsTheRoundTrip) {
    for (const Duration latency : {Duration(5us), Duration(5ms)}) {
        network.weather.latency = latency;
        for (unsigned round = 0; round < 50; ++round) {
            pass(a, b, 8);
            pass(b, a, 8);
        }
        const uint64_t timeouts = a.counter("timeouts");
        pass(a, b, 8, 10);
        network.run_for(4 * latency + 100us);
        EXPECT_EQ(a.counter("timeouts"), timeouts);

        network.weather.loss = 1;
        a.send(b, 1, 8);
        network.weather.loss = 0;
        const Time start = network.now();
        b.receive(a, 1, 8);
        ASSERT_TRUE(network.finish());
        EXPECT_GT(network.now() - start, 3 * latency);
        EXPECT_LT(network.now() - start, 6 * latency + 300us);
    }
}

TEST_F(Reliability, TimerOutlivesAProbeThatWasNeverSent) {
    pass(a, b, 8);
    network.run_for(1ms);
    a.send(b, 1, 8);
    network.weather.loss = 1;
    a.send(b, 2, 8);
    network.weather = {.busy = 1};
    network.run_for(1ms);
    a.is_running = false;
    network.weather.busy = 0;
    network.run_for(1ms);

    a.is_running = true;
    b.receive(a, 2, 8);
    EXPECT_TRUE(network.finish(10ms));
}

TEST_F(Reliability, WindowBacksOffToWhatTheSwitchHolds) {
    network.weather = {.frame_time = 2us, .switch_buffer = 20};
    const Time start = network.now();
    constexpr unsigned frames = 5000;
    pass(a, b, frames * 1400);
    EXPECT_GT(a.counter("backoffs"), 0);
    EXPECT_LT(network.overflows, frames / 25);
    EXPECT_LT(network.now() - start, frames * 2us * 1.15);
}

struct Incast : TwoHosts {
    void send_from_100(size_t size) {
        std::vector<Operation*> receives;
        for (unsigned tag = 0; tag < 100; ++tag) {
            network.add_host().send(b, tag, size);
            receives.push_back(&b.receive({.tag = tag}, size));
        }
        ASSERT_TRUE(network.run_until([&] {
            deepest = std::max(deepest, b.arriving[bulk_lane].size());
            return b.pending == 0;
        }));
        for (unsigned tag = 0; tag < 100; ++tag) {
            ASSERT_TRUE(receives[tag]->received() == pattern_of(size, tag));
        }
    }

    size_t deepest = 0;
};

TEST_F(Incast, CreditsKeepItWithinTheReceiveQueue) {
    send_from_100(200 * 1400);
    EXPECT_GT(deepest, 500);
    EXPECT_LE(deepest, 1024);
}

TEST_F(Incast, ShallowSwitchStaysBusy) {
    network.weather = {.frame_time = 1us, .switch_buffer = 200};
    const Time start = network.now();
    send_from_100(200 * 1400);
    EXPECT_GT(network.overflows, 0);
    EXPECT_LT(network.now() - start, 100 * 200 * 1us * 1.3);
}

TEST_F(Reliability, ThousandPeersTalkToOne) {
    network.weather = {.loss = 0.02, .repeats = 0.02, .reordering = 0.05, .latency = 200us};
    std::vector<std::pair<Operation*, Operation*>> messages;
    for (unsigned number = 0; number < 1000; ++number) {
        Host& peer = network.add_host();
        const size_t size = number % 50 == 0 ? rendezvous_size : 3 * number;
        messages.emplace_back(&peer.send(b, number, size), &b.receive(peer, number, size));
        messages.emplace_back(&b.send(peer, number, size), &peer.receive(b, number, size));
    }
    ASSERT_TRUE(network.finish());
    for (const auto& [send, receive] : messages) {
        ASSERT_TRUE(receive->is(Status::ok) && receive->received() == send->data);
    }
    b.engine.leave();
    ASSERT_TRUE(network.run_until([&] { return b.engine.has_left(); }));
    EXPECT_EQ(b.counter("connections_closed"), 1000);
    EXPECT_EQ(b.counter("fragments_in_use"), 0);
}

TEST_F(Reliability, OneSideAskingForTheCrcGuardsBothWays) {
    Host& careless = network.add_host({.crc = false});
    network.weather.corruption = 0.2;
    pass(a, careless, rendezvous_size, 3);
    pass(careless, a, rendezvous_size, 3);
    EXPECT_GT(a.counter("corrupt_frames"), 0);
    EXPECT_GT(careless.counter("corrupt_frames"), 0);
}

TEST_F(Reliability, CrcIsLeftOutByAgreementOrWhereThereIsNoWire) {
    Host& c = network.add_host({.crc = false});
    Host& d = network.add_host({.crc = false});
    network.filter = [](const Datagram& datagram) {
        EXPECT_FALSE(parsed(datagram).has(has_crc));
        return true;
    };
    pass(c, d, rendezvous_size);
    pass(a, a, rendezvous_size);
}

// A piece that was only late may still be due when its send is done and its buffers are gone.
TEST_F(Reliability, FinishedSendIsNeverReadAgain) {
    Core core({}, a.business_card, a);
    Connection connection(core, 0, b.business_card, {});
    connection.open(1);
    Data data(100);
    const iovec buffer{data.data(), data.size()};
    Request& send = core.requests.take();
    send.buffers.assign({&buffer, 1});
    send.state = Request::State::cleared;

    std::vector<size_t> sizes;
    network.filter = [&](const Datagram& datagram) {
        sizes.push_back(parsed(datagram).body.size() - sizeof(Placement));
        return false;
    };
    connection.push({send.handle, {}, 100});
    connection.transmit();
    core.finish(send, Status::ok);
    core.now = connection.deadline();
    connection.expire();
    connection.transmit();
    a.flush();
    EXPECT_EQ(sizes, (std::vector<size_t>{100, 0}));
}

}  // namespace
}  // namespace mlxq::msg::test
