// The MR table against a search of the ranges that it was made from.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <random>

#include "memory/mr_table_writer.h"

namespace mlxq::test {
namespace {

void publish_all(MrTableWriter& writer, const std::vector<MrRange>& ranges) {
    writer.publish(ranges);
    if (const size_t capacity = writer.wanted_capacity()) {
        MrTableWriter::Storage storage = MrTableWriter::allocate(capacity);
        writer.grow_into(storage, capacity);
        writer.publish(ranges);
    }
}

TEST(MrTable, GivesTheFirstRangeThatCoversABuffer) {
    std::mt19937 random(1);
    MrTable table;
    MrTableWriter writer(table);
    for (unsigned count = 0; count < 60; ++count) {
        std::vector<MrRange> ranges;
        while (ranges.size() < count) {
            const uintptr_t start = 1 + random() % 300;
            ranges.push_back({start, start + 1 + random() % 40, uint32_t(ranges.size())});
        }
        publish_all(writer, ranges);
        for (uintptr_t address = 0; address < 350; ++address) {
            const uint32_t length = 1 + random() % 12;
            const auto first = std::ranges::find_if(
                ranges, [&](const MrRange& each) { return each.covers(address, length); });
            const MrRange found = table.find(address, length);
            ASSERT_EQ(found.covers(address, length), first != ranges.end());
            ASSERT_TRUE(first == ranges.end() || found.lkey == first->lkey);
        }
    }
}

TEST(MrTable, AlwaysHasARangeThatStaysWhileOthersChange) {
    constexpr MrRange lasting{5000, 6000, 77};
    MrTable table;
    MrTableWriter writer(table);
    std::vector ranges{lasting};
    publish_all(writer, ranges);
    std::atomic<bool> done = false;
    auto misses = std::async(std::launch::async, [&] {
        unsigned count = 0;
        while (!done) {
            count += table.find(5500, 10).lkey != lasting.lkey ? 1 : 0;
        }
        return count;
    });
    for (uintptr_t round = 0; round < 5000; ++round) {
        ranges.resize(1 + round % 100, {});
        for (uintptr_t index = 1; index < ranges.size(); ++index) {
            ranges[index] = {index * 10, index * 10 + 5, 1};
        }
        publish_all(writer, ranges);
    }
    done = true;
    EXPECT_EQ(misses.get(), 0);
}

}  // namespace
}  // namespace mlxq::test
