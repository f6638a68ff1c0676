// Stands in for the port, and tests what every ring has.
#include <rte_eal.h>

#include "rings.h"

namespace mlxq {

MrRange slow_path::register_buffer(uint16_t, uintptr_t address, uint32_t length) {
    ++test::mrs_asked_for;
    const rte_mempool_memhdr* chunk = STAILQ_FIRST(&test::pool->mem_list);
    const auto start = reinterpret_cast<uintptr_t>(chunk->addr);
    const MrRange range{start, start + chunk->len, test::pool_lkey};
    return range.covers(address, length) ? range : MrRange();
}

void slow_path::reset_queue(uint16_t, Direction, uint16_t) {}

namespace test {

// The reset falls between a burst's load of a counter and its store.
TEST(Counters, AResetDuringABurstIsNotUndone) {
    Ring ring;
    Shared<uint64_t>& packets = ring.counters(Count::packets);
    packets.add(1000);
    const uint64_t loaded = packets.get();
    ring.reset_statistics();
    packets.set(loaded + 32);
    Totals totals{};
    ring.add_counts(totals);
    EXPECT_EQ(totals(Count::packets), 32);
}

TEST(LkeyCache, ChecksBothEndsOfABuffer) {
    LkeyCache lkeys;
    lkeys.attach(0, &mr_table);
    ASSERT_TRUE(lkeys.select(reinterpret_cast<uintptr_t>(STAILQ_FIRST(&pool->mem_list)->addr), 1));
    const MrRange range = lkeys.latest();
    EXPECT_TRUE(lkeys.select(range.end - 64, 64));
    EXPECT_FALSE(lkeys.select(range.end - 64, 65));
    EXPECT_FALSE(lkeys.select(range.start - 1, 64));
}

TEST(LkeyCache, AsksAgainOnlyAfterTheTableChanges) {
    LkeyCache lkeys;
    lkeys.attach(0, &mr_table);
    const auto address = reinterpret_cast<uintptr_t>(STAILQ_FIRST(&pool->mem_list)->addr);
    const auto asks = [&] {
        const unsigned before = mrs_asked_for;
        lkeys.drop_stale_lkey();
        return lkeys.select(address, 64) && mrs_asked_for != before;
    };
    EXPECT_TRUE(asks());
    EXPECT_FALSE(asks());
    ++mr_table.version;
    EXPECT_TRUE(asks());
}

}  // namespace test
}  // namespace mlxq

int main(int count, char** arguments) {
    testing::InitGoogleTest(&count, arguments);
    std::string words[] = {"test",     "--no-huge",      "-m64",         "--no-shconf",
                           "--no-pci", "--no-telemetry", "--log-level=4"};
    std::vector<char*> options;
    for (std::string& word : words) {
        options.push_back(word.data());
    }
    if (rte_eal_init(options.size(), options.data()) < 0) {
        return 1;
    }
    mlxq::test::pool =
        rte_pktmbuf_pool_create("test", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    const int status = mlxq::test::pool != nullptr ? RUN_ALL_TESTS() : 1;
    rte_eal_cleanup();
    return status;
}
