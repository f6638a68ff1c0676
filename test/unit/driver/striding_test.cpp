// The striding burst with CQEs that the software card never writes. The test plays the card.
#include "burst/rx/striding_ring.h"
#include "rings.h"

namespace mlxq::test {
namespace {

// Two buffers, with no spare, of 32 strides of 128 bytes. Each stride starts with its number.
class Striding : public testing::Test {
protected:
    Striding() {
        set_up_rx(ring, mbufs, 0);
        ring.cq = {cqes.data(), &cq_record, ring_size - 1, rte_log2_u32(ring_size)};
        ring.segments = wqes.data();
        ring.doorbell_record = &record;
        ring.log_stride_size = 7;
        ring.stride_count = ring_size / 2;
        ring.wqe_count = 2;
        ring.longest_short = ring.longest_frame = 1024;
        ring.buffers = pointers.data();
        for (unsigned stride = 0; stride < ring_size; ++stride) {
            memory[stride * 128] = stride;
            cqe(stride)[63] = 0xf0;
        }
        bursts.fill_first(ring, {});
        bursts.post_first(ring);
    }

    void TearDown() override {
        ring.free_buffers();
        EXPECT_TRUE(pool_is_full());
    }

    uint8_t* cqe(unsigned index) { return &cqes[index * 64]; }

    void write_session(const std::vector<uint32_t>& byte_counts) {
        for (unsigned index = 0; index < byte_counts.size(); ++index) {
            store_be32(cqe(std::max(index & ~7U, 1U)) + index % 8 * 8 + 4, byte_counts[index]);
        }
        store_be32(cqe(0) + 44, byte_counts.size());
        cqe(0)[63] = 0x2c;
    }

    // Returns the stride in which each frame started.
    std::vector<int> receive(unsigned wanted) {
        std::vector<rte_mbuf*> packets(wanted);
        packets.resize(bursts.receive(&ring, packets.data(), wanted));
        std::vector<int> strides;
        for (rte_mbuf* packet : packets) {
            strides.push_back(*rte_pktmbuf_mtod(packet, uint8_t*));
            rte_pktmbuf_free(packet);
        }
        return strides;
    }

    RxBursts bursts = RxChoice{{RingFormat::mlx5, best_isa()}, true}.bursts();
    StridingRxRing ring;
    std::vector<rte_mbuf*> mbufs;
    std::array<uint8_t, ring_size * 64> cqes{};
    std::array<uint8_t, 2 * StridingRxRing::wqe_size> wqes{};
    std::array<uint8_t, ring_size * 128> memory{};
    std::array<StrideBuffer, 2> buffers{{{memory.data()}, {memory.data() + memory.size() / 2}}};
    std::array<StrideBuffer*, 2> pointers{buffers.data(), &buffers[1]};
    rte_be32_t cq_record = 0;
    rte_be32_t record = 0;
};

TEST_F(Striding, ASessionMayCrossBuffersAndHoldsTheirWqesBackUntilItEnds) {
    write_session({0x0008'0400, 0x0008'0400, 0x0008'0400, 0x0001'0040, 0x8007'0000, 0x0008'0400,
                   0x0001'0040});
    EXPECT_EQ(bursts.frames_waiting(ring), 6U);
    EXPECT_EQ(receive(5), (std::vector{0, 8, 16, 24, 32}));
    EXPECT_EQ(load_be32(&record), 2U);
    EXPECT_EQ(receive(5), std::vector{40});
    EXPECT_EQ(load_be32(&record), 3U);
}

TEST_F(Striding, AFrameLongerThanItsStridesFailsTheQueue) {
    write_session({0x0001'0040, 0x0000'0040, 0x0001'0040});
    EXPECT_EQ(receive(8), std::vector{0});
    EXPECT_EQ(ring.state, State::failed);
    EXPECT_EQ(ring.counters(Count::errors).get(), 2U);
}

TEST_F(Striding, AnEmptyFrameFailsTheQueue) {
    write_session({0x0001'0000, 0x801f'0000});
    EXPECT_EQ(receive(8), std::vector<int>{});
    EXPECT_EQ(ring.state, State::failed);
}

TEST_F(Striding, AFrameBeyondItsBufferFailsTheQueue) {
    write_session({0x001f'0040, 0x0002'0100});
    EXPECT_EQ(receive(8), std::vector{0});
    EXPECT_EQ(ring.state, State::failed);
}

}  // namespace
}  // namespace mlxq::test
