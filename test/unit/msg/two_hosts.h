#pragma once

#include <gtest/gtest.h>

#include "network.h"

namespace mlxq::msg::test {

// One for each protocol, with fragments of 1,400 bytes.
constexpr size_t eager_size = 1000;
constexpr size_t packetized_size = 30'000;
constexpr size_t rendezvous_size = 100'000;
constexpr std::array each_protocol{eager_size, packetized_size, rendezvous_size};

struct TwoHosts : testing::Test {
    explicit TwoHosts(const Settings& settings = {})
        : a(network.add_host(settings)), b(network.add_host(settings)) {}

    // Sends messages with tags from 0, and expects each to arrive whole.
    void pass(Host& from, Host& to, size_t size, unsigned count = 1) {
        std::vector<Operation*> receives;
        for (unsigned tag = 0; tag < count; ++tag) {
            receives.push_back(&to.receive(from, tag, size));
            from.send(to, tag, size);
        }
        ASSERT_TRUE(network.finish());
        for (unsigned tag = 0; tag < count; ++tag) {
            ASSERT_TRUE(receives[tag]->is(Status::ok));
            ASSERT_TRUE(receives[tag]->received() == pattern_of(size, tag));
        }
    }

    Network network;
    Host& a;
    Host& b;
};

}  // namespace mlxq::msg::test
