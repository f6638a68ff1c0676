// The verbs bursts against a provider that the test scripts: what they call, and how often.
#include <deque>

#include "base/error.h"
#include "burst/rx/verbs_ring.h"
#include "burst/tx/verbs_ring.h"
#include "rings.h"

namespace mlxq::test {
namespace {

struct Provider {
    std::deque<ibv_wc> completions;
    std::vector<int> polls;           // How many each call asked for.
    std::vector<unsigned> chains;     // How many each call posted.
    std::vector<unsigned> lengths;    // Of what was sent.
    std::vector<unsigned> signalled;  // Indices into `lengths`.
    unsigned refuse_at = UINT32_MAX;
    int refusal = 0;
} provider;

int poll_cq(ibv_cq*, int limit, ibv_wc* into) {
    provider.polls.push_back(limit);
    int count = 0;
    for (; count < limit && !provider.completions.empty(); provider.completions.pop_front()) {
        into[count++] = provider.completions.front();
    }
    return count;
}

int post_recv(ibv_wq*, ibv_recv_wr* request, ibv_recv_wr**) {
    for (provider.chains.push_back(0); request != nullptr; request = request->next) {
        ++provider.chains.back();
    }
    return 0;
}

int post_send(ibv_qp*, ibv_send_wr* request, ibv_send_wr** refused) {
    for (provider.chains.push_back(0); request != nullptr; request = request->next) {
        if (provider.lengths.size() == provider.refuse_at) {
            provider.refuse_at = UINT32_MAX;
            *refused = request;
            return provider.refusal;
        }
        if ((request->send_flags & IBV_SEND_SIGNALED) != 0) {
            provider.signalled.push_back(provider.lengths.size());
            provider.completions.push_back({.wr_id = request->wr_id});
        }
        provider.lengths.push_back(request->sg_list[0].length);
        ++provider.chains.back();
    }
    return 0;
}

using Numbers = std::vector<unsigned>;

class Verbs : public testing::TestWithParam<bool> {
protected:
    static constexpr uint32_t first = -8;  // Every case crosses 2^32.

    void SetUp() override {
        if (GetParam() && best_isa() == Isa::portable) {
            GTEST_SKIP() << "this CPU has only the portable bursts";
        }
        provider = {};
        rx_bursts = RxChoice{{RingFormat::verbs, isa_of(GetParam())}}.bursts();
        tx_bursts = TxChoice{{RingFormat::verbs, isa_of(GetParam())}}.bursts();
        context.ops.poll_cq = poll_cq;
        context.ops.post_send = post_send;
        set_up_rx(rx, rx_mbufs, 0);
        set_up_tx(tx, tx_mbufs, first);
        tx.capacity = ring_size;
        tx.attach(&qp);
    }

    void TearDown() override {
        rx.free_buffers();
        tx.free_all();
        EXPECT_TRUE(pool_is_full());
    }

    unsigned send(unsigned first_number, unsigned count) {
        std::vector<rte_mbuf*> packets = make_packets(first_number, count);
        const unsigned taken = tx_bursts.transmit(&tx, packets.data(), count);
        rte_pktmbuf_free_bulk(packets.data() + taken, count - taken);
        return taken;
    }

    ibv_context context{};
    ibv_cq cq{.context = &context};
    ibv_qp qp{.context = &context, .send_cq = &cq};
    ibv_wq wq{.context = &context, .post_recv = post_recv};
    RxBursts rx_bursts{};
    TxBursts tx_bursts{};
    VerbsRxRing rx;
    VerbsTxRing tx;
    std::vector<rte_mbuf*> rx_mbufs;
    std::vector<rte_mbuf*> tx_mbufs;
};

TEST_P(Verbs, SetUpNamesAMissingFunction) {
    const auto complaint = [](auto set_up) -> std::string {
        try {
            set_up();
        } catch (const Error& error) {
            return error.what();
        }
        return {};
    };
    wq.post_recv = nullptr;
    context.ops.post_send = nullptr;
    const auto receiver = [&] { rx.attach(&cq, &wq, 1); };
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no post_recv", complaint(receiver));
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no post_send", complaint([&] { tx.attach(&qp); }));
    context.ops.poll_cq = nullptr;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no poll_cq", complaint(receiver));
}

TEST_P(Verbs, PollsInBatchesAndRepostsOneChain) {
    rx.attach(&cq, &wq, 8);
    context.ops = {};  // The queue has its own copies.
    rx_bursts.fill_first(rx, pool_lkey);
    rx_bursts.post_first(rx);
    for (unsigned number = 0; number < 20; ++number) {
        provider.completions.push_back({.byte_len = length_of(number)});
    }
    std::array<rte_mbuf*, 32> packets{};
    ASSERT_EQ(rx_bursts.receive(&rx, packets.data(), packets.size()), 20);
    EXPECT_EQ(packets[19]->pkt_len, length_of(19));
    EXPECT_EQ(provider.polls, std::vector({8, 8, 8}));
    EXPECT_EQ(provider.chains, Numbers({ring_size, 20}));
    rte_pktmbuf_free_bulk(packets.data(), 20);
}

TEST_P(Verbs, SignalsTheLastSendOfEachChain) {
    tx.signal_each_call = true;
    EXPECT_EQ(send(0, 13) + send(13, 5), 18);
    EXPECT_EQ(provider.chains, Numbers({13, 5}));
    EXPECT_EQ(provider.signalled, Numbers({12, 17}));
    EXPECT_EQ(tx_bursts.clean_up(tx, 0), 5);
    EXPECT_TRUE(pool_is_full());
}

TEST_P(Verbs, SignalsOneInAnIntervalAcrossChains) {
    tx.signal_interval = 5;
    EXPECT_EQ(send(0, 3) + send(3, 9) + send(12, 3), 15);
    EXPECT_EQ(provider.signalled, Numbers({4, 9, 14}));
}

TEST_P(Verbs, LeavesWhatAFullProviderRefusesWithTheCaller) {
    tx.signal_interval = 8;
    provider.refuse_at = 7;  // The one that was to be signalled.
    provider.refusal = ENOMEM;
    ASSERT_EQ(send(0, 16), 7);
    ASSERT_EQ(send(7, 2), 2);
    EXPECT_EQ(provider.signalled, Numbers({7}));
    EXPECT_EQ(provider.lengths.back(), length_of(8));
    EXPECT_EQ(tx.counters(Count::packets).get(), 9);
    EXPECT_EQ(tx.counters(Count::bytes).get(), 9 * length_of(4));
}

TEST_P(Verbs, DropsOnlyThePacketThatTheProviderRejects) {
    provider.refuse_at = 2;
    provider.refusal = EINVAL;
    EXPECT_EQ(send(0, 5), 5);
    EXPECT_EQ(provider.lengths, Numbers({length_of(0), length_of(1), length_of(3), length_of(4)}));
    EXPECT_EQ(tx.counters(Count::errors).get(), 1);
}

INSTANTIATE_TEST_SUITE_P(Variants, Verbs, testing::Bool());

}  // namespace
}  // namespace mlxq::test
