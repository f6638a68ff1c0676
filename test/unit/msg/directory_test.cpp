// Finding a business card from an IPv4 address and a port.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

struct Finding : TwoHosts {
    std::optional<std::string> look_for(const Host& host) {
        const Address& address = host.business_card.address;
        std::optional<std::string> card;
        network.run_until(
            [&] { return (card = a.engine.find_card(address.ip, address.ports[0])).has_value(); },
            1min);
        return card;
    }
};

TEST_F(Finding, GivesTheWholeCardThroughLossAndCorruption) {
    network.weather = {.loss = 0.3, .repeats = 0.2, .corruption = 0.3};
    for (int round = 0; round < 20; ++round) {
        EXPECT_EQ(look_for(b), b.name);
    }
    EXPECT_GT(a.counter("corrupt_frames") + b.counter("corrupt_frames"), 0U);
    EXPECT_EQ(b.counter("connections_opened"), 0U);
}

TEST_F(Finding, GivesUpAfterTheTimeoutHavingSentLittle) {
    b.is_running = false;
    const Time start = network.now();
    EXPECT_THROW(look_for(b), Error);
    EXPECT_GE(network.now() - start, Settings().peer_timeout);
    EXPECT_LE(a.counter("frames_sent"), 129U);

    b.is_running = true;
    EXPECT_EQ(look_for(b), b.name);
}

TEST_F(Finding, KnowsAPeerThatHasGoneWhileItsMessageWaits) {
    b.send(a, 1, 8);
    network.run_for(1ms);
    const Host& successor = network.restart(b);
    const Address& address = b.business_card.address;
    EXPECT_EQ(a.engine.card_of_sender(address.ip, address.ports[0]), b.name);
    EXPECT_EQ(look_for(successor), successor.name);

    a.engine.remove_peer(a.engine.add_peer(b.name));
    EXPECT_FALSE(a.engine.card_of_sender(address.ip, address.ports[0]));

    a.engine.add_peer(b.name);
    EXPECT_EQ(a.engine.card_of_sender(address.ip, address.ports[0]), b.name);
    a.receive({.tag = 1}, 8);
    EXPECT_FALSE(a.engine.card_of_sender(address.ip, address.ports[0]));
}

TEST_F(Finding, ForgetsAnAnswerThatWasNeverCollected) {
    const Address& address = b.business_card.address;
    EXPECT_FALSE(a.engine.find_card(address.ip, address.ports[0]));
    network.run_for(2 * Settings().peer_timeout);
    const Host& successor = network.restart(b);

    EXPECT_EQ(look_for(successor), successor.name);
}

}  // namespace
}  // namespace mlxq::msg::test
