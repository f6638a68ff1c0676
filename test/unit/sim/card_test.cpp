#include <gtest/gtest.h>

#include "rig.h"

namespace mlxq::sim {
namespace {

// Bytes that turn a good send into one that a card leaves undefined.
struct Spoiled {
    uint16_t card;
    const char* check;
    std::vector<std::pair<size_t, uint8_t>> bytes;
};

TEST(SendChecks, EachFiresOnItsDescriptor) {
    const std::vector<Spoiled> cases{
        {cx5, "descriptor_size", {{7, 0}}},
        {cx5, "descriptor_size", {{7, 64}}},
        {cx5, "descriptor_size", {{7, 5}}},             // Past the doorbell record.
        {cx5, "descriptor_size", {{7, 1}}},             // No Ethernet segment.
        {cx5, "descriptor_size", {{29, 19}}},           // Inlines more than it holds.
        {cx5, "descriptor_size", {{3, 0x29}, {7, 2}}},  // Many packets, of which there are none.
        {cx5, "descriptor_index", {{2, 1}}},
        {cx5, "queue_number", {{6, 0}}},
        {cx5, "opcode", {{3, 0x08}}},
        {cx4, "opcode", {{3, 0x29}}},
        {cx5, "reserved_bits", {{15, 1}}},
        {cx5, "reserved_bits", {{20, 1}}},
        {cx5, "reserved_bits", {{23, 1}}},  // An MSS without segmentation.
        {cx5, "unsupported_offload", {{16, 1}}},
        {cx5, "unsupported_offload", {{28, 0x80}}},
        {cx5, "software_parser", {{17, 100}, {20, 0x40}}},  // IP would start past the end.
        {cx4, "inline_header", {}},
        {cx5, "inline_header", {{3, 0x29}, {29, 2}}},
        {cx5, "frame_size", {{35, 13}}},
        {cx5, "tso", {{3, 0x0e}}},
        {cx5, "tso", {{3, 0x0e}, {23, 100}, {29, 18}}},  // No TCP header.
        {cx3, "descriptor_size", {{7, 0}}},
        {cx3, "opcode", {{3, 0x08}}},
        {cx3, "reserved_bits", {{0, 0x40}}},
        {cx3, "reserved_bits", {{10, 1}}},
        {cx3, "icrc", {{11, 0x0c}}},
        {0x1003, "unsupported_offload", {{0, 0x10}}},
        {cx3, "inline_boundary", {{7, 6}, {16, 0x80}}},
    };
    for (const Spoiled& spoiled : cases) {
        SCOPED_TRACE(&spoiled - cases.data());
        Rig rig(spoiled.card);
        rig.sq->allow_software_parser(spoiled.check == std::string("software_parser"));
        uint8_t* send = rig.post();
        for (const auto& [offset, value] : spoiled.bytes) {
            send[offset] = value;
        }
        rig.sq->wake(1);
        EXPECT_EQ(rig.sq->service(1), 0U);
        EXPECT_EQ(rig.fired(), spoiled.check);
        EXPECT_EQ(rig.sq->state(), QueueState::error);
    }
}

TEST(SendChecks, AnMlx5RecordMayNotRunAheadOfTheRing) {
    Rig rig(cx5);
    rig.post();
    rig.sq_record = htobe32(Rig::slots + 1);
    rig.send();
    EXPECT_EQ(rig.fired(), "sq_overrun");
}

TEST(SendChecks, AnMlx5DoorbellFollowsItsRecord) {
    Rig rig(cx5);
    rig.post();
    rig.sq_record = 0;
    rig.ring(true);
    EXPECT_EQ(rig.fired(), "doorbell_early");
}

TEST(SendChecks, AnMlx5DoorbellCopiesItsDescriptor) {
    Rig rig(cx5);
    rig.post();
    rig.doorbell_register = {0, htobe32(Rig::number << 8)};
    rig.doorbell.poll(true);
    EXPECT_EQ(rig.fired(), "doorbell_value");
}

TEST(SendChecks, AnMlx4DoorbellFollowsItsDescriptor) {
    Rig rig(cx3);
    rig.ring(true);
    EXPECT_EQ(rig.fired(), "doorbell_early");
}

TEST(Compression, AGroupIsATitleAndArraysOfEight) {
    Rig rig(cx5, 10);
    rig.rq_record = htobe32(10);
    for (uint32_t frame = 0; frame < 10; ++frame) {
        EXPECT_EQ(rig.completion(0)[63], 0);
        rig.receive(50 + frame, 100 + frame);
    }
    EXPECT_EQ(rig.completion(0)[63], 0x2c);
    EXPECT_EQ(load_be32(rig.completion(0) + 44), 10U);
    for (uint32_t frame = 0; frame < 10; ++frame) {
        const uint8_t* mini = rig.completion(frame < 8 ? 1 : 8) + frame % 8 * 8;
        EXPECT_EQ(load_be32(mini), 100 + frame);
        EXPECT_EQ(load_be32(mini + 4), 50 + frame);
    }
}

TEST(Compression, AGroupStopsAtTheEndOfTheRing) {
    Rig rig(cx5, 60);
    rig.rq_record = htobe32(Rig::slots);
    for (uint32_t frame = 0; frame < Rig::slots; ++frame) {
        rig.receive();
    }
    EXPECT_EQ(load_be32(rig.completion(60) + 44), 4U);
}

class BothFamilies : public testing::TestWithParam<uint16_t> {
protected:
    Rig rig{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Card, BothFamilies, testing::Values(cx3, cx5));

TEST_P(BothFamilies, GoodSendsPassEveryCheckAcrossTheIndexWrap) {
    for (uint32_t count = 0; count < 66000; ++count) {
        store(rig.buffer.data(), count);
        rig.post();
        rig.ring(count % 2 == 0);
        ASSERT_EQ(rig.sq->service(Rig::slots), 1U);
        ASSERT_EQ(load<uint32_t>(rig.wire.outbound(0).front().data()), count);
        rig.wire.outbound(0).pop();
        rig.cq_record[0] = htobe32(count + 1);
    }
    EXPECT_EQ(rig.fired(), "");
}

TEST_P(BothFamilies, SlotsComeBackOnlyWithACompletion) {
    for (uint32_t count = 0; count <= Rig::slots && rig.fired().empty(); ++count) {
        rig.post()[11] &= ~0x0c;
        rig.send();
    }
    EXPECT_EQ(rig.fired(), "sq_overrun");
}

TEST_P(BothFamilies, ABufferIsLentUntilACompletion) {
    rig.post()[11] &= ~0x0c;
    rig.send();
    rig.buffer[20] = 1;
    rig.post();
    rig.send();
    EXPECT_EQ(rig.fired(), "buffer_reused");
}

TEST_P(BothFamilies, ADoorbellNamesAQueueOfItsRegister) {
    rig.doorbell_register[1] = htobe32(0x99 << 8);
    rig.doorbell.poll(false);
    EXPECT_EQ(rig.fired(), "doorbell_value");
}

TEST_P(BothFamilies, ADoorbellNeedsAReadyQueue) {
    rig.sq->set_state(QueueState::reset);
    rig.post();
    EXPECT_EQ(rig.send(), 0U);
    EXPECT_EQ(rig.fired(), "queue_state");
}

TEST_P(BothFamilies, ATrappedDoorbellCoversOnlyWhatCameBeforeIt) {
    rig.post();
    rig.ring(true);
    rig.post();
    EXPECT_EQ(rig.sq->service(Rig::slots), 1U);
    rig.sq->check_nothing_unrung();
    EXPECT_EQ(rig.fired(), "doorbell_missing");
}

TEST_P(BothFamilies, ADescriptorIsFinishedBeforeItsDoorbell) {
    uint8_t* send = rig.post();
    rig.ring(true);
    send[11] &= ~0x0c;
    rig.sq->service(Rig::slots);
    EXPECT_EQ(rig.fired(), "descriptor_changed");
}

TEST_P(BothFamilies, ASegmentMustLieWithinItsKey) {
    rig.point(rig.post() + (rig.card.is_mlx4() ? 16 : 32), rig.buffer.size() + 1);
    rig.post();
    EXPECT_EQ(rig.send(), 0U);
    EXPECT_EQ(rig.syndrome(0), static_cast<uint8_t>(Syndrome::protection));
    EXPECT_EQ(rig.syndrome(1), static_cast<uint8_t>(Syndrome::flushed));
    EXPECT_EQ(rig.fired(), "");
}

TEST_P(BothFamilies, ALengthOfZeroIsHuge) {
    rig.point(rig.post() + (rig.card.is_mlx4() ? 16 : 32), 0);
    EXPECT_EQ(rig.send(), 0U);
    EXPECT_EQ(rig.syndrome(0), static_cast<uint8_t>(Syndrome::length));
}

TEST_P(BothFamilies, AnOffloadMustHaveBeenOffered) {
    rig.card.has_options = false;
    rig.post()[rig.card.is_mlx4() ? 11 : 20] |= rig.card.is_mlx4() ? 0x10 : 0x40;
    rig.send();
    EXPECT_EQ(rig.fired(), "unsupported_offload");
}

TEST_P(BothFamilies, ALongFrameCostsOneDescriptor) {
    rig.rq_record = htobe32(2);
    EXPECT_EQ(rig.receive(Rig::frame_size + 1), Drop::over_buffer);
    EXPECT_EQ(rig.syndrome(0), static_cast<uint8_t>(Syndrome::length));
    EXPECT_EQ(rig.receive(), std::nullopt);
    EXPECT_EQ(rig.receive(), Drop::no_buffer);
}

TEST_P(BothFamilies, AReceiveRecordMayNotRunAheadOfTheRing) {
    rig.rq_record = htobe32(Rig::slots + 1);
    EXPECT_EQ(rig.receive(), Drop::queue_error);
    EXPECT_EQ(rig.fired(), "rq_overrun");
}

// Two WQEs point at one buffer of 256 strides of 64 bytes.
class Striding : public testing::Test {
protected:
    Striding() {
        rig.domain.add(key, Pages(Rig::address_of(buffer)),
                       {Rig::address_of(buffer), buffer.size()}, true);
        rig.rq = std::make_unique<ReceiveQueue>(
            QueueSetup{Rig::number,
                       0,
                       {Rig::address_of(rig.rq_ring), 2, 32, Rig::address_of(rig.rq_record)},
                       rig.domain,
                       *rig.cq});
        rig.rq->strides = {6, 8};
        rig.rq->set_state(QueueState::ready);
        for (uint8_t* segment : {&rig.rq_ring[16], &rig.rq_ring[48]}) {
            store_be32(segment, buffer.size());
            store_be32(segment + 4, key);
            store(segment + 8, htobe64(Rig::address_of(buffer)));
        }
        rig.rq_record = htobe32(1);
    }

    // The WQE, the first stride and byte_cnt.
    std::array<uint32_t, 3> completion(uint32_t index) const {
        const uint8_t* cqe = rig.completion(index);
        return {load_be16(cqe + 2), load_be16(cqe + 60), load_be32(cqe + 44)};
    }

    static constexpr uint32_t key = 0x78;
    Rig rig{cx5};
    std::array<uint8_t, 1 << 14> buffer{};
};

TEST_F(Striding, AFrameThatDoesNotFitFollowsAFillerIntoTheNextWqe) {
    for (uint32_t count = 1; count <= 85; ++count) {
        ASSERT_EQ(rig.receive(130), std::nullopt);
        rig.cq_record[0] = htobe32(count);
    }
    EXPECT_EQ(rig.receive(65), Drop::no_buffer);
    rig.rq_record = htobe32(2);
    EXPECT_EQ(rig.receive(65), std::nullopt);
    EXPECT_EQ(completion(84), (std::array<uint32_t, 3>{0, 252, 0x0003'0082}));
    EXPECT_EQ(completion(85), (std::array<uint32_t, 3>{0, 255, 0x8001'0000}));
    EXPECT_EQ(completion(86), (std::array<uint32_t, 3>{1, 0, 0x0002'0041}));
    EXPECT_EQ(rig.fired(), "");
}

TEST_F(Striding, AWqeMayNotChangeUntilItsLastStride) {
    rig.receive();
    rig.rq_ring[31] ^= 0x40;
    rig.receive();
    EXPECT_EQ(rig.fired(), "rq_overrun");
}

TEST_F(Striding, ABufferHoldsExactlyItsStrides) {
    store_be32(&rig.rq_ring[16], 4096);
    EXPECT_EQ(rig.receive(), Drop::queue_error);
    EXPECT_EQ(rig.fired(), "descriptor_size");
}

TEST_P(BothFamilies, AConsumerIndexOfSixteenBitsOverrunsAtItsWrap) {
    uint32_t count = 0;
    for (; count < 70000 && rig.fired().empty(); ++count) {
        rig.rq_record = htobe32((count + 1) & 0xffff);
        rig.cq_record[0] = htobe32(count & 0xffff);
        rig.receive();
    }
    EXPECT_EQ(count, 65537U);
    EXPECT_EQ(rig.fired(), "cq_overrun");
}

}  // namespace
}  // namespace mlxq::sim
