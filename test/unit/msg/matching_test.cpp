// The three protocols, and how messages find their receives.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

using Matching = TwoHosts;
constexpr uint64_t any_tag = UINT64_MAX;

TEST_F(Matching, SizeChoosesTheProtocol) {
    const std::pair<size_t, const char*> cases[]{
        {0, "eager_sends"},          {1400, "eager_sends"},       {1401, "packetized_sends"},
        {32768, "packetized_sends"}, {32769, "rendezvous_sends"}, {3 << 20, "rendezvous_sends"}};
    for (const auto& [size, protocol] : cases) {
        const uint64_t before = a.counter(protocol);
        pass(a, b, size);
        EXPECT_EQ(a.counter(protocol), before + 1) << size;
    }
    EXPECT_EQ(a.counter("retransmissions"), 0);
}

TEST_F(Matching, FragmentsFitTheSmallerMtu) {
    Host& jumbo = network.add_host({}, max_fragment_size);
    size_t longest = 0;
    network.filter = [&](const Datagram& datagram) {
        longest = std::max(longest, datagram.bytes.size());
        return true;
    };
    pass(jumbo, a, rendezvous_size);
    EXPECT_EQ(longest, sizeof(Header) + sizeof(Placement) + 1400 + crc_size);
    pass(jumbo, network.add_host({}, max_fragment_size), rendezvous_size);
    EXPECT_EQ(longest, sizeof(Header) + sizeof(Placement) + 4096 + crc_size);
}

TEST_F(Matching, UnexpectedLargeMessageIsNotBuffered) {
    const Operation& send = a.send(b, 7, rendezvous_size);
    network.run_for(30s);
    EXPECT_FALSE(send.result);
    EXPECT_EQ(b.counter("unexpected_messages"), 1);
    EXPECT_EQ(b.counter("unexpected_bytes"), 0);

    const Operation& receive = b.receive(a, 7, rendezvous_size);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(send.is(Status::ok));
    EXPECT_TRUE(receive.received() == send.data);
}

TEST_F(Matching, SendCompletesWhenItHasGoneAsFarAsAsked) {
    pass(a, b, 1);
    for (const size_t size : {size_t{0}, eager_size}) {
        network.weather.loss = 1;
        const Operation& copied = a.send(b, 1, size, Until::copied);
        const Operation& delivered = a.send(b, 2, size, Until::delivered);
        const Operation& matched = a.send(b, 3, size, Until::matched);
        network.run_for(10ms);
        EXPECT_TRUE(copied.is(Status::ok) && !delivered.result);
        network.weather.loss = 0;
        network.run_for(1s);
        EXPECT_TRUE(delivered.is(Status::ok) && !matched.result);
        const Operation& receive = b.receive(a, 3, size);
        ASSERT_TRUE(network.finish());
        EXPECT_TRUE(matched.is(Status::ok) && receive.received() == matched.data);
    }
}

TEST_F(Matching, BothSidesTakeIovecs) {
    network.weather = {.loss = 0.05, .reordering = 0.2};
    // The parts lie in memory in reverse, and some are empty.
    const auto split = [&](Data& memory) {
        std::vector<iovec> parts;
        for (size_t end = memory.size(); end > 0; end -= parts.back().iov_len) {
            const size_t size = std::min<size_t>(end, network.dice() % (2 << network.dice() % 12));
            parts.push_back({memory.data() + end - size, size});
        }
        return parts;
    };
    const auto join = [](const std::vector<iovec>& parts) {
        std::string text;
        for (const iovec& part : parts) {
            text.append(static_cast<char*>(part.iov_base), part.iov_len);
        }
        return text;
    };
    for (const size_t size : each_protocol) {
        Operation send{pattern_of(size, 1), {}, {}}, receive{Data(size), {}, {}};
        const auto from = split(send.data), to = split(receive.data);
        a.engine.send(a.id_of(b), {}, from, a.note_in(send));
        b.engine.receive(Pattern(), to, b.note_in(receive));
        ASSERT_TRUE(network.finish());
        EXPECT_TRUE(join(from) == join(to)) << size;
    }
}

TEST_F(Matching, TruncationIsAnErrorThatSparesTheNextMessage) {
    for (const size_t size : each_protocol) {
        for (const size_t room : {size_t{0}, size / 2, size - 1}) {
            for (const Duration wait : {0ms, 5ms}) {
                const Operation& send = a.send(b, 5, size);
                network.run_for(wait);
                const Operation& receive = b.receive(a, 5, room);
                pass(a, b, 10);
                EXPECT_TRUE(send.is(Status::ok) && receive.is(Status::truncated));
                EXPECT_EQ(receive.result->size, size);
                EXPECT_TRUE(receive.received() == pattern_of(room, 5));
            }
        }
    }
}

TEST_F(Matching, ReceiveTakesAMessageThatIsHalfHere) {
    const Operation& send = a.send(b, 1, packetized_size);
    ASSERT_TRUE(network.run_until([&] { return b.engine.probe({.tag = 1}).has_value(); }));
    ASSERT_FALSE(send.result);
    const Operation& receive = b.receive(a, 1, packetized_size);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(receive.received() == send.data);
}

TEST_F(Matching, LabelArrivesWholeAndChannelsAreApart) {
    const Label label{0xfedcba9876543210, 0x0123456789abcdef, 3};
    ASSERT_TRUE(a.engine.inject(a.id_of(b), label, {}));
    const Operation& other = b.receive({.ignore = any_tag}, 0);
    const Operation& receive = b.receive({.ignore = any_tag, .channel = 3}, 0);
    network.run_for(1ms);
    EXPECT_FALSE(other.result);
    ASSERT_TRUE(receive.is(Status::ok));
    EXPECT_TRUE(receive.result->label == label);
    EXPECT_EQ(b.engine.card_of(receive.result->peer), a.name);
}

TEST_F(Matching, EndpointSendsToItself) {
    for (const size_t size : each_protocol) {
        pass(a, a, size);
    }
    a.engine.leave();
    EXPECT_TRUE(network.run_until([&] { return a.engine.has_left(); }, 10ms));
}

TEST_F(Matching, ProbeLooksAndClaimSetsAside) {
    for (const size_t size : each_protocol) {
        EXPECT_FALSE(b.engine.probe({.tag = 9}) || b.engine.claim({.tag = 9}));
        const Operation& first = a.send(b, 9, size);
        a.send(b, 9, 1);
        network.run_for(1ms);
        EXPECT_EQ(b.engine.probe({.tag = 9}).value().size, size);
        const auto [envelope, claim] = b.engine.claim({.tag = 9}).value();
        EXPECT_EQ(envelope.size, size);

        const Operation& second = b.receive(a, 9, size);
        const Operation& claimed = b.receive(claim, size);
        ASSERT_TRUE(network.finish());
        EXPECT_EQ(second.result->size, 1);
        EXPECT_TRUE(claimed.received() == first.data);
        EXPECT_THROW(b.engine.receive(claim, {}, {}), Error);
    }
}

TEST_F(Matching, CancelledReceiveTakesNothing) {
    const Operation& receive = b.receive(a, 0, 10);
    EXPECT_TRUE(b.engine.cancel(receive.ticket));
    pass(a, b, 10);
    EXPECT_TRUE(receive.is(Status::cancelled));

    const Operation& later = b.receive(a, 1, 10);
    EXPECT_FALSE(b.engine.cancel(receive.ticket));
    network.run_for(1ms);
    EXPECT_FALSE(later.result);
}

TEST_F(Matching, SendIsCancelledUntilItIsMatched) {
    const Operation& unsent = a.send(b, 1, eager_size);
    EXPECT_TRUE(a.engine.cancel(unsent.ticket));
    const Operation& offered = a.send(b, 2, rendezvous_size);
    const Operation& matched = a.send(b, 3, rendezvous_size);
    network.run_for(1ms);
    const Operation& receive = b.receive(a, 3, rendezvous_size);
    EXPECT_FALSE(b.engine.cancel(receive.ticket));
    EXPECT_TRUE(a.engine.cancel(offered.ticket) && a.engine.cancel(matched.ticket));

    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(unsent.is(Status::cancelled) && offered.is(Status::cancelled));
    EXPECT_TRUE(matched.is(Status::ok) && receive.received() == matched.data);
    EXPECT_FALSE(b.engine.probe({.ignore = any_tag}));
}

// MPI's rule, written the slow and obvious way, judges random patterns.
TEST_F(Matching, OldestMatchWinsOnBothSides) {
    const std::array<Host*, 2> senders{&a, &network.add_host()};
    std::vector<std::pair<Pattern, Operation*>> posted;
    std::vector<Envelope> waiting;
    const auto fits = [](const Pattern& pattern, const Envelope& message) {
        return (pattern.source == any_peer || pattern.source == message.peer) &&
               ((pattern.tag ^ message.label.tag) & ~pattern.ignore) == 0;
    };
    unsigned matches = 0;
    // A message's size is its name.
    const auto expect_match = [&](const Operation& receive, const Envelope& message) {
        network.run_for(20us);
        ASSERT_TRUE(receive.result);
        ASSERT_EQ(receive.result->size, message.size);
        ++matches;
    };
    for (size_t step = 0; step < 1400 && !HasFailure(); ++step) {
        Host& sender = *senders[network.dice() % 2];
        const uint64_t tag = network.dice() % 32;
        if (network.chance(step / 200 % 2 == 0 ? 0.8 : 0.2)) {
            const Envelope message{b.id_of(sender), {tag}, step};
            sender.send(b, tag, step);
            network.run_for(40us);
            const auto first = std::ranges::find_if(
                posted, [&](const auto& entry) { return fits(entry.first, message); });
            if (first == posted.end()) {
                waiting.push_back(message);
                continue;
            }
            expect_match(*first->second, message);
            posted.erase(first);
        } else {
            const Pattern pattern{network.chance(0.5) ? any_peer : b.id_of(sender), tag,
                                  std::array<uint64_t, 4>{0, 1, 24, any_tag}[network.dice() % 4]};
            Operation& receive = b.receive(pattern, 0);
            const auto first = std::ranges::find_if(
                waiting, [&](const Envelope& message) { return fits(pattern, message); });
            if (first == waiting.end()) {
                posted.emplace_back(pattern, &receive);
                continue;
            }
            expect_match(receive, *first);
            waiting.erase(first);
        }
    }
    EXPECT_GT(matches, 500);
    EXPECT_EQ(b.pending, posted.size());
}

TEST_F(Matching, CostIsFlatWith100000ReceivesPosted) {
    const PeerId source = b.id_of(a);
    for (uint64_t tag = 100'000; tag > 0; --tag) {
        b.engine.receive({source, 1000 + tag}, {}, {});
    }
    const uint64_t before = b.counter("match_steps");
    pass(a, b, 8, 1000);
    EXPECT_EQ(b.counter("match_steps") - before, 1000);
}

TEST_F(Matching, BadArgumentsAreNamed) {
    Data big(max_inject_size + 1);
    const iovec buffer{big.data(), big.size()};
    EXPECT_THROW(a.engine.inject(a.id_of(b), {}, {&buffer, 1}), Error);
    EXPECT_THROW(a.engine.send(1, {}, {}, {}), Error);
    EXPECT_THROW(a.engine.receive(Pattern{.source = 1}, {}, {}), Error);
    EXPECT_THROW(a.engine.add_peer("mlxq1:"), Error);
    EXPECT_THROW(Engine::check({.bulk_interval = 0}), Error);
    EXPECT_THROW(Engine::check({.peer_timeout = -1ms}), Error);
    EXPECT_THROW(Engine::check({.fast_peers = 256}), Error);

    Host& small = network.add_host({.max_peers = 1});
    small.id_of(a);
    EXPECT_THROW(small.id_of(b), Error);
    const Operation& refused = b.send(small, 0, 1);
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(refused.is(Status::reset));
}

}  // namespace
}  // namespace mlxq::msg::test
