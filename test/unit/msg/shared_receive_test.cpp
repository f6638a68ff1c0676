// One buffer for many messages.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

struct SharedReceive : TwoHosts {
    Ticket post(size_t size, size_t least_room, PeerId source = any_peer) {
        buffer.resize(size);
        return b.engine.receive_many({source, 0, UINT64_MAX}, {buffer.data(), size}, least_room,
                                     [&](const Completion& each) { results.push_back(each); });
    }

    // Each result's tag, offset, status and whether more follow.
    using Summary = std::vector<std::tuple<uint64_t, size_t, Status, bool>>;
    Summary summary() {
        network.run_for(10ms);
        Summary all;
        for (const Completion& each : results) {
            all.emplace_back(each.label.tag, each.offset, each.status, each.has_more);
            EXPECT_TRUE(std::ranges::equal(std::span(buffer).subspan(each.offset, each.received),
                                           pattern_of(each.received, each.label.tag)));
        }
        return all;
    }

    Data buffer;
    std::vector<Completion> results;
};

TEST_F(SharedReceive, PacksOldAndNewMessagesUntilTooLittleIsLeft) {
    a.send(b, 1, 7);
    a.send(b, 2, packetized_size);
    network.run_for(1ms);
    post(packetized_size + 110, 100);
    const Operation& later = b.receive({.ignore = UINT64_MAX}, 8);
    for (const uint64_t tag : {3, 4, 5}) {
        a.send(b, tag, 3);
    }
    EXPECT_EQ(summary(), (Summary{{1, 0, Status::ok, true},
                                  {2, 7, Status::ok, true},
                                  {3, packetized_size + 7, Status::ok, true},
                                  {4, packetized_size + 10, Status::ok, false}}));
    EXPECT_EQ(later.result.value().label.tag, 5);
}

TEST_F(SharedReceive, IsGivenBackByThePortionThatEndsLast) {
    post(rendezvous_size + 8, 0);
    a.send(b, 1, rendezvous_size);
    a.send(b, 2, 9);
    EXPECT_EQ(summary(),
              (Summary{{2, rendezvous_size, Status::truncated, true}, {1, 0, Status::ok, false}}));
}

TEST_F(SharedReceive, CancellationWaitsForThePortions) {
    const Ticket ticket = post(2 * rendezvous_size, 1);
    a.send(b, 1, rendezvous_size);
    ASSERT_TRUE(network.run_until([&] { return !b.arriving[bulk_lane].empty(); }));
    EXPECT_TRUE(b.engine.cancel(ticket));
    EXPECT_EQ(summary(), (Summary{{1, 0, Status::ok, true}, {0, 0, Status::cancelled, false}}));
}

TEST_F(SharedReceive, TakesWhatAClosedPeerLeftAndThenFails) {
    a.send(b, 1, 8);
    a.engine.leave();
    network.run_for(1ms);
    post(100, 1, b.id_of(a));
    EXPECT_EQ(summary(), (Summary{{1, 0, Status::ok, true}, {0, 0, Status::closed, false}}));
}

}  // namespace
}  // namespace mlxq::msg::test
