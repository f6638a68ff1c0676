// How the data of a rendezvous is polled, acknowledged and limited.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

using BulkLane = TwoHosts;

TEST_F(BulkLane, SmallMessageOvertakesIt) {
    Host& c = network.add_host();
    network.filter = [](const Datagram& datagram) {
        EXPECT_EQ(datagram.lane == bulk_lane, parsed(datagram).header.kind == Kind::bulk);
        return true;
    };
    const Operation& large = c.receive(a, 1, 4 << 20);
    const Operation& small = c.receive(a, 2, 8);
    a.send(c, 1, 4 << 20);
    network.run_for(200us);
    c.is_paused = true;
    ASSERT_TRUE(network.run_until([&] { return c.arriving[bulk_lane].size() > 100; }));
    c.is_paused = false;
    a.send(c, 2, 8);
    EXPECT_TRUE(network.run_until([&] { return small.result.has_value(); }, 10us));
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(large.is(Status::ok));
}

TEST_F(BulkLane, IsPolledLessOftenWhileItIsIdle) {
    Host& c = network.add_host({.bulk_interval = 10});
    for (unsigned round = 0; round < 100; ++round) {
        c.progress();
    }
    EXPECT_EQ(c.polls[bulk_lane], 10);

    pass(a, c, 1 << 20);
    c.receive(a, 1, 1 << 20);
    a.send(c, 1, 1 << 20);
    ASSERT_TRUE(network.run_until([&] { return !c.arriving[bulk_lane].empty(); }));
    c.is_paused = true;
    network.run_for(50us);
    ASSERT_GT(c.arriving[bulk_lane].size(), 8 * 16);
    for (unsigned round = 0; round < 10 + 16; ++round) {
        c.progress();
    }
    EXPECT_TRUE(c.arriving[bulk_lane].empty());
}

TEST_F(BulkLane, SmallMessageTakesARoundThatWasNotDueToIt) {
    Host& c = network.add_host({.bulk_interval = 1000});
    c.receive(a, 1, 1 << 20);
    a.send(c, 1, 1 << 20);
    ASSERT_TRUE(network.run_until([&] { return c.counter("frames_received") > 100; }));
    a.send(c, 2, 8);
    network.skip(10us);
    const unsigned polls = c.polls[bulk_lane];
    c.progress();
    EXPECT_EQ(c.polls[bulk_lane], polls);
    c.progress();
    EXPECT_EQ(c.polls[bulk_lane], polls + 1);
}

// Some releases never set a flag on a piece, and expect a report from each poll.
TEST_F(BulkLane, PieceWithoutFlagsIsAcknowledgedAtOnce) {
    Host& c = network.add_host({.crc = false});
    Host& d = network.add_host({.crc = false});
    pass(c, d, 1 << 20);
    network.filter = [](Datagram& datagram) {
        if (datagram.lane == bulk_lane) {
            datagram.bytes[offsetof(Header, flags)] = {};
        }
        return true;
    };
    d.receive(c, 1, 1 << 20);
    c.send(d, 1, 1 << 20);
    ASSERT_TRUE(network.run_until([&] { return !d.arriving[bulk_lane].empty(); }));
    c.is_paused = true;
    network.run_for(acknowledgement_delay / 2);
    EXPECT_EQ(c.arriving[control_lane].size(), 1);
}

TEST_F(BulkLane, ProbesOfACrowdFitInTheQueueOfAReceiverThatPauses) {
    for (unsigned count = 0; count < 100; ++count) {
        Host& sender = network.add_host();
        b.receive(sender, 1, 300'000);
        sender.send(b, 1, 300'000);
    }
    network.run_for(1ms);
    b.is_paused = true;
    network.run_for(Settings().background_interval);
    EXPECT_GT(b.arriving[bulk_lane].size(), b.capacity() / 2);
    EXPECT_LE(b.arriving[bulk_lane].size(), b.ring_size);
}

TEST_F(BulkLane, OneReportAcknowledgesManyPieces) {
    pass(a, b, 1 << 20);
    const uint64_t reports = b.counter("frames_sent");
    network.weather.frame_time = 1us;  // So each poll finds only a few.
    network.weather.switch_buffer = 1000;
    pass(a, b, 1000 * 1400);
    EXPECT_LE(b.counter("frames_sent") - reports, 1000 / 16);
    EXPECT_EQ(a.counter("retransmissions"), 0);
}

TEST_F(BulkLane, SmallWindowDoesNotWaitForDelayedAcknowledgements) {
    b.ring_size = 8;
    pass(a, b, 1);
    const Operation& receive = b.receive(a, 1, 600 * 1400);
    a.send(b, 1, 600 * 1400);
    // A hundred windows of six pieces each take a round trip of under 20 us.
    EXPECT_TRUE(network.run_until([&] { return receive.is(Status::ok); }, 2ms));
}

TEST_F(BulkLane, MessagesInReturnAcknowledgePieces) {
    pass(b, a, 8, 100);
    pass(a, b, 1 << 20);
    ASSERT_GT(b.counter("short_frames_sent"), 0);
    b.receive(a, 1, 1 << 20);
    a.send(b, 1, 1 << 20);
    ASSERT_TRUE(network.run_until([&] { return !b.arriving[bulk_lane].empty(); }));
    a.is_paused = true;
    const uint32_t last_piece = parsed(b.arriving[bulk_lane].rbegin()->second).header.sequence;
    ASSERT_TRUE(network.run_until([&] { return b.arriving[bulk_lane].empty(); }));
    b.inject(a, 2, 8);
    ASSERT_EQ(a.arriving[control_lane].size(), 1);
    EXPECT_EQ(parsed(a.arriving[control_lane].begin()->second).header.awaited[bulk_lane],
              last_piece + 1);
}

TEST_F(BulkLane, SmallerShareOfCreditsIsToldAtOnce) {
    Host& c = network.add_host();
    b.ring_size = 256;
    pass(a, b, 1 << 20);
    c.send(b, 1, 1 << 20);
    network.run_for(1ms);
    b.receive(a, 1, 1 << 20);
    a.send(b, 1, 1 << 20);
    ASSERT_TRUE(network.run_until([&] { return !b.arriving[bulk_lane].empty(); }));
    a.is_paused = true;

    unsigned credits_of_a = 0;
    network.filter = [&](const Datagram& datagram) {
        if (datagram.destination.is(a.business_card.address)) {
            credits_of_a = parsed(datagram).header.credits[bulk_lane];
        }
        return true;
    };
    b.receive(c, 1, 1 << 20);
    network.run_for(acknowledgement_delay / 2);
    EXPECT_EQ(credits_of_a, b.capacity() / 2);
}

TEST_F(BulkLane, ProgramThatSeldomCallsStillMovesWholeWindows) {
    a.send(b, 0, 2000 * 1400);
    const Operation& receive = b.receive(a, 0, 2000 * 1400);
    unsigned calls = 0;
    for (; !receive.result && calls < 1000; ++calls) {
        network.skip(2ms);
        a.progress();
        network.skip(10us);
        b.progress();
    }
    EXPECT_LT(calls, 20);
}

}  // namespace
}  // namespace mlxq::msg::test
