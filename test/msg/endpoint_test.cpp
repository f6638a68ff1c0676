// endpoint_test [GTEST_FLAGS] EAL_ARGUMENTS: endpoints on ports 0 and 1, whatever those are.
// test_endpoints.py chooses the ports, and which cases suit them.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <mlxq/msg.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

namespace {

using namespace mlxq::msg;
using namespace std::chrono_literals;
using std::chrono::steady_clock;

struct Message {
    explicit Message(size_t size, char first = 0) : text(size, 0), buffer{text.data(), size} {
        std::generate(text.begin(), text.end(),
                      [&, at = 0]() mutable { return first * ++at % 251; });
    }
    Callback note() {
        return [this](const Completion& result) { status = result.status; };
    }

    std::string text;
    iovec buffer;
    std::optional<Status> status;
};

bool run_until(std::initializer_list<Endpoint*> endpoints, const std::function<bool()>& is_done) {
    for (const auto deadline = steady_clock::now() + 40s; !is_done();) {
        if (std::ranges::count_if(endpoints, &Endpoint::progress) == 0) {
            sched_yield();
        }
        if (steady_clock::now() > deadline) {
            return false;
        }
    }
    return true;
}

uint64_t counter(const Endpoint& endpoint, std::string_view name) {
    const auto counters = endpoint.counters();
    return std::map(counters.begin(), counters.end()).at(name);
}

void pass(Endpoint& from, Endpoint& to, size_t size) {
    Message sent(size, 7), received(size);
    from.send(from.add_peer(to.card()), {size}, {&sent.buffer, 1}, sent.note());
    to.receive({.tag = size}, {&received.buffer, 1}, received.note());
    ASSERT_TRUE(run_until({&from, &to}, [&] { return sent.status && received.status; }));
    EXPECT_TRUE(sent.status == Status::ok && received.status == Status::ok);
    EXPECT_TRUE(received.text == sent.text) << size;
}

std::string refusal(uint16_t port, const PortSettings& settings) {
    try {
        const Endpoint endpoint(port, {}, settings);
    } catch (const Error& error) {
        return error.what();
    }
    return "";
}

uint16_t udp_port_of(const Endpoint& endpoint) {
    unsigned port = 0;
    std::sscanf(endpoint.card().c_str(), "%*[^:]:%*[^:]:%*[^:]:%u", &port);
    return port;
}

struct Pair : testing::Test {
    Endpoint a{0};
    Endpoint b{1};
};

TEST_F(Pair, EachProtocolGoesBothWays) {
    for (const size_t size : {0, 1, 1402, 1403, 4096, 4097, 32768, 32769, 3 << 20}) {
        pass(a, b, size);
        pass(b, a, size);
        pass(a, a, size);
    }
    for (const char* name : {"malformed_frames", "foreign_frames", "corrupt_frames"}) {
        EXPECT_EQ(counter(a, name) + counter(b, name), 0) << name;
    }
}

TEST_F(Pair, ThreadsShareAnEndpoint) {
    const auto talk = [&](uint64_t tag) {
        for (uint64_t round = 0; round < 200; ++round) {
            std::atomic<uint64_t> heard = UINT64_MAX;
            b.receive({.tag = tag}, {},
                      [&](const Completion& result) { heard = *result.label.data; });
            a.send(a.add_peer(b.card()), {tag, round}, {}, {});
            ASSERT_TRUE(run_until({&a, &b}, [&] { return heard != UINT64_MAX; }));
            ASSERT_EQ(heard, round);
        }
    };
    const std::jthread others[]{std::jthread(talk, 1), std::jthread(talk, 2)};
    talk(3);
}

TEST_F(Pair, CallbackMayUseTheEndpoint) {
    unsigned bounces = 0;
    const Callback again = [&](const Completion& result) {
        if (result.status == Status::ok && ++bounces < 100) {
            a.receive(Pattern(), {}, again);
            a.send(result.peer, {}, {}, {});
            a.progress();
        }
    };
    again({{a.add_peer(a.card()), {}}});
    EXPECT_TRUE(run_until({&a}, [&] { return bounces == 100; }));
}

TEST_F(Pair, LastSendOutlivesItsEndpoint) {
    Message sent(1 << 20, 3), received(1 << 20);
    b.receive(Pattern(), {&received.buffer, 1}, received.note());
    a.send(a.add_peer(b.card()), {}, {&sent.buffer, 1}, sent.note());
    EXPECT_TRUE(a.close());
    EXPECT_EQ(sent.status, Status::ok);
    ASSERT_TRUE(run_until({&b}, [&] { return received.status.has_value(); }));
    EXPECT_TRUE(received.text == sent.text);
    EXPECT_EQ(b.status(b.add_peer(a.card())), Status::closed);
}

TEST(Away, PeerThatComputesIsAliveAndNoCallbackRunsMeanwhile) {
    Endpoint a(0, {.peer_timeout = 1s}), b(1);
    Message sent(1 << 20, 3), received(1 << 20), answer(0);
    b.receive(Pattern(), {&received.buffer, 1}, received.note());
    const PeerId peer = a.add_peer(b.card());
    a.send(peer, {}, {&sent.buffer, 1}, sent.note());
    a.receive({peer}, {}, answer.note());

    const auto back = steady_clock::now() + 1500ms;
    ASSERT_TRUE(run_until({&a}, [&] { return sent.status && steady_clock::now() > back; }));
    EXPECT_EQ(sent.status, Status::ok);
    EXPECT_FALSE(answer.status || received.status);
    b.send(b.add_peer(a.card()), {}, {}, {});
    ASSERT_TRUE(run_until({&a, &b}, [&] { return answer.status && received.status; }));
    EXPECT_TRUE(answer.status == Status::ok && received.text == sent.text);
}

TEST(Away, PeerWithNoThreadFails) {
    Endpoint b(1, {.peer_timeout = 100ms, .background_interval = 0ms});
    Endpoint a(0, {.peer_timeout = 100ms});
    Message sent(8);
    const auto start = steady_clock::now();
    a.send(a.add_peer(b.card()), {}, {&sent.buffer, 1}, sent.note());
    ASSERT_TRUE(run_until({&a}, [&] { return sent.status.has_value(); }));
    EXPECT_EQ(sent.status, Status::unreachable);
    EXPECT_GT(steady_clock::now() - start, 90ms) << "the endpoint's clock runs fast";
    EXPECT_FALSE(a.close());
}

// Fixed ports, below those that the kernel hands out.
TEST(Restart, AtTheSameAddressIsAReset) {
    PortSettings fixed{.udp_port = static_cast<uint16_t>(20000 + getpid() % 5000 * 2)};
    while (refusal(1, fixed).starts_with("cannot reserve")) {
        fixed.udp_port += 2;
    }
    Endpoint a(0);
    std::optional<Endpoint> b(std::in_place, 1, Settings(), fixed);
    pass(a, *b, 8);
    const PeerId old = a.add_peer(b->card());
    b.emplace(1, Settings(), fixed);

    a.disconnect(old);
    Message sent(0);
    a.send(old, {}, {}, sent.note());
    ASSERT_TRUE(run_until({&a}, [&] { return sent.status.has_value(); }));
    EXPECT_EQ(sent.status, Status::reset);
    pass(a, *b, 1 << 20);
}

TEST(Host, AddressMayBeAnyOne) {
    Endpoint a(0, {}, {.address = "192.0.2.1"}), b(1);
    pass(a, b, 8);
}

TEST(Local, LackOfDescriptorsIsNamedAndOutlived) {
    Endpoint a(0), b(1);
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    a.inject(a.add_peer(b.card()), {}, {});
    setrlimit(RLIMIT_NOFILE, &usual);
    pass(a, b, 8);
}

TEST(Host, UdpPortsAreReservedAndGivenBack) {
    std::optional<Endpoint> a(0);
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(udp_port_of(*a));
    const int probe = socket(AF_INET, SOCK_DGRAM, 0);
    const auto try_to_bind = [&] {
        return bind(probe, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
    };
    EXPECT_FALSE(try_to_bind());
    EXPECT_TRUE(refusal(1, {.udp_port = udp_port_of(*a)}).starts_with("cannot reserve UDP port"));
    a.reset();
    EXPECT_TRUE(try_to_bind());
    close(probe);
}

TEST(Host, MistakesAreNamedAndLeaveThePortUsable) {
    const auto names = [](const std::string& message, const char* cause) {
        return message.find(cause) != std::string::npos;
    };
    EXPECT_PRED2(names, refusal(9, {}), "no port 9");
    EXPECT_PRED2(names, refusal(0, {.address = "10.0.0.1/24"}), "no prefix length");
    EXPECT_PRED2(names, refusal(0, {.udp_port = 65535}), "lower one");
    EXPECT_PRED2(names, refusal(0, {.mtu = 100}), "need at least 354");
    EXPECT_PRED2(names, refusal(0, {.mtu = 9600}), "ip link set");
    const Endpoint first(0);
    EXPECT_PRED2(names, refusal(0, {}), "has an owner");
}

// The test reads what goes on the wire, and puts the host's traffic there.
TEST(Alone, CallsAStrangerAndSeesNoneOfTheHostsTraffic) {
    Endpoint a(0, {.peer_timeout = 1500ms});
    std::printf("card %s\n", a.card().c_str());
    Message sent(0);
    a.send(a.add_peer("mlxq1:0200000000aa:198.18.0.99:4000:4001:1402:00000001:n"), {}, {},
           sent.note());
    ASSERT_TRUE(run_until({&a}, [&] { return sent.status.has_value(); }));
    EXPECT_EQ(counter(a, "frames_received") + counter(a, "foreign_frames"), 0);
    uint16_t mtu = 0;
    EXPECT_TRUE(rte_eth_dev_get_mtu(0, &mtu) == 0 && mtu == 9000);
}

// On a port that has no rules and gets back what it sends.
TEST(Looped, FramesForOthersAreCountedAndDropped) {
    Endpoint a(0, {.peer_timeout = 100ms});
    a.send(a.add_peer("mlxq1:0200000000aa:198.18.0.99:4000:4001:1402:00000001:n"), {}, {}, {});
    EXPECT_TRUE(run_until({&a}, [&] { return counter(a, "foreign_frames") > 0; }));
    EXPECT_EQ(counter(a, "frames_received"), 0);
}

}  // namespace

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    if (rte_eal_init(argc, argv) < 0) {
        return 2;
    }
    sched_setaffinity(0, sizeof cpus, &cpus);
    return RUN_ALL_TESTS();
}
