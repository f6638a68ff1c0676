// Many writers on one endpoint's rings.
#include "wire/shared_rings.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "protocol/frame.h"

namespace mlxq::msg::test {
namespace {

// Each frame holds a number, and comes from the port that is its writer's number.
struct Rings : testing::Test, FrameSink {
    void on_frame(const Address& source, Bytes frame) override {
        uint32_t number = 0;
        std::memcpy(&number, frame.data(), sizeof number);
        numbers[source.ports[control_lane]].push_back(number);
    }
    void on_foreign_frame() override {}

    struct Writer {
        bool add(uint32_t number, size_t size = 4) const {
            std::byte* frame = rings->add({.ports = {port, 0}}, control_lane, size);
            return frame != nullptr && put(frame, number) != nullptr;
        }

        uint16_t port;
        std::unique_ptr<SharedRings> rings;
    };
    Writer writer(uint16_t number) const { return {number, SharedRings::map(file, number)}; }
    unsigned poll() { return reader->poll(control_lane, {}, *this); }

    const FileDescriptor file = SharedRings::make_file();
    const std::unique_ptr<SharedRings> reader = SharedRings::map(file);
    std::map<uint16_t, std::vector<uint32_t>> numbers;
};

TEST_F(Rings, OfAHundredAndTwentyEightEndpointsTakeUnderAGigabyte) {
    EXPECT_LT(128 * lseek(file.get(), 0, SEEK_END), 1'000'000'000);
}

TEST_F(Rings, KeepEachWritersOrder) {
    constexpr uint32_t count = 2000, writers = 9;
    std::vector<std::jthread> threads;
    threads.reserve(writers);
    for (uint16_t number = 1; number <= writers; ++number) {
        threads.emplace_back([own = writer(number)] {
            for (uint32_t sent = 0; sent < count;) {
                const bool is_added = own.add(sent, 4 + sent * 37 % 4000);
                own.rings->publish();
                is_added ? void(++sent) : std::this_thread::yield();
            }
        });
    }
    for (unsigned taken = 0; taken < writers * count; std::this_thread::yield()) {
        taken += poll();
    }
    for (const auto& [port, each] : numbers) {
        EXPECT_TRUE(each.size() == count && std::ranges::is_sorted(each)) << port;
    }
}

TEST_F(Rings, WriterThatStopsInMidFrameHoldsNobodyUp) {
    // These two start in the same bay.
    const Writer stopped = writer(1), other = writer(5);
    ASSERT_TRUE(other.add(1));
    other.rings->publish();
    ASSERT_TRUE(stopped.add(9));
    EXPECT_FALSE(other.add(2)) << "it would overtake its first frame";
    EXPECT_EQ(poll(), 1);
    EXPECT_TRUE(other.add(2));
    other.rings->publish();
    EXPECT_EQ(poll(), 1);
    EXPECT_EQ(numbers, (decltype(numbers){{5, {1, 2}}}));
}

TEST_F(Rings, BayOfAWriterThatDiedIsFreedAndItsFrameIsNeverSeen) {
    uint16_t dead = 0;
    while (writer(dead + 1).add(9)) {
        ++dead;
    }
    const Writer survivor = writer(100);
    EXPECT_FALSE(survivor.add(1));
    reader->evict(dead);
    EXPECT_TRUE(survivor.add(1));
    survivor.rings->publish();
    poll();
    EXPECT_EQ(numbers, (decltype(numbers){{100, {1}}}));
}

}  // namespace
}  // namespace mlxq::msg::test
