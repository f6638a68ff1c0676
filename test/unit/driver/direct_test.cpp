// The direct bursts with their indices started just short of each wrap, which traffic through the
// software card would take hours to reach. The test plays the card.
#include <random>

#include "burst/tx/direct_ring.h"
#include "rings.h"

namespace mlxq::test {
namespace {

constexpr unsigned packets_per_case = 5000;

class Direct : public testing::TestWithParam<std::tuple<RingFormat, bool, uint32_t>> {
protected:
    void SetUp() override {
        const auto [format, vectors, wrap] = GetParam();
        if (vectors && best_isa() == Isa::portable) {
            GTEST_SKIP() << "this CPU has only the portable bursts";
        }
        is_mlx4 = format == RingFormat::mlx4;
        first = produced = wrap - 1024;
        rx_bursts = RxChoice{{format, isa_of(vectors)}}.bursts();
        tx_bursts = TxChoice{{format, isa_of(vectors)}, SendStyle::multi_packet}.bursts();
        for (uint32_t at = first - ring_size; at != first; ++at) {
            publish(at, is_mlx4 ? 0 : 0xf0);
        }
    }

    Cq make_cq() {
        return {entries.data(), &cq_record, ring_size - 1, rte_log2_u32(ring_size), first};
    }

    uint8_t* entry(uint32_t at) { return &entries[at % ring_size * 64]; }

    void publish(uint32_t at, uint8_t status) {
        entry(at)[63] = status | (at / ring_size % 2) << (is_mlx4 ? 7 : 0);
    }

    // As the card reads it, in 24 bits.
    unsigned free_entries() const {
        return ring_size - ((produced - load_be32(&cq_record)) & 0xffffff);
    }

    unsigned up_to(unsigned most) { return std::uniform_int_distribution(1U, most)(random); }

    void receive_frames(unsigned first_number, unsigned count) {
        const size_t length_at = is_mlx4 ? 32 + 20 : 44;
        if (is_mlx4 || count == 1 || up_to(2) == 1) {
            for (unsigned index = 0; index < count; ++index, ++produced) {
                store_be32(entry(produced) + length_at, length_of(first_number + index));
                publish(produced, is_mlx4 ? 0x01 : 0x20);
            }
            return;
        }
        for (unsigned index = 0; index < count; ++index) {
            uint8_t* mini = entry(produced + std::max(index & ~7U, 1U)) + index % 8 * 8;
            store_be32(mini + 4, length_of(first_number + index));
        }
        store_be32(entry(produced) + length_at, count);
        publish(produced, 0x2c);
        produced += count;
    }

    bool is_mlx4 = false;
    uint32_t first = 0;
    uint32_t produced = 0;
    RxBursts rx_bursts{};
    TxBursts tx_bursts{};
    std::vector<uint8_t> entries = std::vector<uint8_t>(ring_size * 64);
    std::vector<rte_mbuf*> mbufs;
    rte_be32_t cq_record = 0;
    rte_be32_t record = 0;
    std::mt19937 random{1};
};

TEST_P(Direct, ReceivesInOrderAcrossTheWrap) {
    DirectRxRing ring;
    std::vector<uint8_t> segments(ring_size * ds_size);
    set_up_rx(ring, mbufs, first);
    ring.cq = make_cq();
    ring.cq.release();
    ring.segments = segments.data();
    ring.doorbell_record = &record;
    rx_bursts.fill_first(ring, pool_lkey);
    rx_bursts.post_first(ring);

    std::vector<uintptr_t> buffers;
    for (unsigned received = 0; received < packets_per_case;) {
        const unsigned posted = (load_be32(&record) - produced) & 0xffff;
        ASSERT_LE(posted, free_entries()) << "the completion queue could overflow";
        const unsigned count = std::min(posted, up_to(40));
        for (uint32_t at = produced; at != produced + count; ++at) {
            const uint8_t* segment = &segments[at % ring_size * ds_size];
            ASSERT_EQ(load_be32(segment + 4), pool_lkey);
            buffers.push_back(__builtin_bswap64(load<uint64_t>(segment + 8)));
        }
        if (count != 0) {
            receive_frames(buffers.size() - count, count);
        }
        ASSERT_EQ(rx_bursts.count_waiting(ring), buffers.size() - received);

        std::vector<rte_mbuf*> packets(up_to(40));
        const size_t expected = std::min(packets.size(), buffers.size() - received);
        packets.resize(rx_bursts.receive(&ring, packets.data(), packets.size()));
        ASSERT_EQ(packets.size(), expected);
        ASSERT_GT(posted + packets.size(), 0) << "the ring is stuck";
        for (rte_mbuf* packet : packets) {
            ASSERT_EQ(rte_pktmbuf_mtod(packet, uintptr_t), buffers[received]);
            ASSERT_EQ(packet->pkt_len, length_of(received++));
            rte_pktmbuf_free(packet);
        }
    }
    ring.free_buffers();
    EXPECT_TRUE(pool_is_full());
}

TEST_P(Direct, SendsInOrderAcrossTheWrap) {
    Mlx4TxRing mlx4_ring;
    Mlx5TxRing mlx5_ring;
    DirectTxRing& ring = is_mlx4 ? static_cast<DirectTxRing&>(mlx4_ring) : mlx5_ring;
    std::vector<uint8_t> wqebbs(ring_size * wqebb_size);
    std::vector<SendPosition> positions(ring_size);
    uint64_t doorbell = 0;
    set_up_tx(ring, mbufs, first);
    ring.cq = make_cq();
    ring.wqebbs = wqebbs.data();
    ring.wqebb_mask = ring_size - 1;
    ring.usable_wqebbs = ring_size - 8;
    ring.wqebb_head = ring.wqebb_tail = ring.wqebb_completed = ring.wqebb_signalled =
        ring.requested_cqes = first;
    ring.cqe_positions = positions.data();
    ring.free_threshold = 8;
    mlx5_ring.doorbell_record = &record;
    send_doorbells[0][0] = &doorbell;
    write_doorbell_record(&record, first & 0xffff);
    for (uint32_t at = first - ring_size; at != first; ++at) {
        store_be32(ring.wqebb(at), at / ring_size % 2 << 31);
    }

    uint32_t next_wqebb = first;
    const auto is_posted = [&] {
        return is_mlx4 ? load_be32(ring.wqebb(next_wqebb)) >> 31 == next_wqebb / ring_size % 2
                       : (next_wqebb & 0xffff) != load_be32(&record);
    };
    unsigned accepted = 0;
    for (unsigned sent = 0, idle = 0; sent < packets_per_case;) {
        std::vector<rte_mbuf*> packets = make_packets(accepted, up_to(50));
        const unsigned count = tx_bursts.transmit(&ring, packets.data(), packets.size());
        rte_pktmbuf_free_bulk(packets.data() + count, packets.size() - count);
        accepted += count;
        idle = count == 0 ? idle + 1 : 0;
        ASSERT_LT(idle, 20) << "the ring is stuck";

        for (unsigned work = up_to(30); work != 0 && is_posted(); --work) {
            const uint8_t* wqe = ring.wqebb(next_wqebb);
            const unsigned ds_count = wqe[7] & 0x3f;
            if (!is_mlx4) {
                ASSERT_EQ(load_be16(wqe + 1), next_wqebb & 0xffff);
            }
            for (unsigned ds = is_mlx4 ? 1 : 2; ds < ds_count; ++ds) {
                const uint8_t* pointer = ring.wqebb(next_wqebb + ds / 4) + ds % 4 * ds_size;
                ASSERT_EQ(load_be32(pointer), length_of(sent++));
            }
            if ((wqe[11] & 8) != 0) {
                publish(produced++, is_mlx4 ? 0x4a : 0);
            }
            next_wqebb += wqebbs_for(ds_count);
        }
    }
    EXPECT_EQ(ring.counters(Count::packets).get(), accepted);
    ring.free_all();
    EXPECT_TRUE(pool_is_full());
}

INSTANTIATE_TEST_SUITE_P(Wraps, Direct,
                         testing::Combine(testing::Values(RingFormat::mlx4, RingFormat::mlx5),
                                          testing::Bool(),
                                          testing::Values(1U << 16, 1U << 24, 0U)));

}  // namespace
}  // namespace mlxq::test
