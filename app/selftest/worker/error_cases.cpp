// Queues that overflow, run dry or fail, and then go on.
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "cases.h"
#include "host/file_descriptor.h"

namespace {

// While `is_fencing` is set, an MR that would hold the address `fence` ends there.
bool is_fencing = false;
uintptr_t fence = 0;

// The driver may register a pool as it is made, before its mbufs are initialised.
uintptr_t last_buffer_of_newest_pool() {
    rte_mempool* newest = nullptr;
    rte_mempool_walk([](rte_mempool* pool, void* to) { *static_cast<rte_mempool**>(to) = pool; },
                     &newest);
    const rte_mempool_objhdr* last = nullptr;
    const rte_mempool_objhdr* header = nullptr;
    STAILQ_FOREACH(header, &newest->elt_list, next) {
        last = std::max(last, header);
    }
    return reinterpret_cast<uintptr_t>(last + 1) + sizeof(rte_mbuf);
}

}  // namespace

// A driver gives the card no buffer that it has not registered. To get a real protection error,
// this stands between it and libibverbs, and registers less than it was asked to.
extern "C" void* ibv_reg_mr_iova2(void* pd, void* address, size_t length, uint64_t iova,
                                  unsigned access) {
    static const auto next =
        reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(mlxq::selftest::verbs_function(__func__));
    if (is_fencing) {
        fence = fence != 0 ? fence : last_buffer_of_newest_pool();
        length = std::min(length, fence - reinterpret_cast<uintptr_t>(address));
    }
    return next(pd, address, length, iova, access);
}

namespace mlxq::selftest {
namespace {

// What did arrive must be whole and in order.
void expect_some_of(Rig& rig, const Frames& sent) {
    auto next = sent.begin();
    for (const Arrival& arrival : rig.b().inbox) {
        next = std::find_if(next, sent.end(),
                            [&](const Frame& frame) { return frame.bytes == arrival.bytes; });
        expect(next != sent.end(), "a frame was changed, repeated or overtaken");
        ++next;
    }
    rig.b().inbox.clear();
}

void full_ring(Rig& rig) {
    constexpr uint16_t size = 256;
    rig.start({.rx_size = size});
    End& end = rig.b();
    end.restart();  // Now every receive WQE has a buffer.
    end.received = {};
    const uint64_t missed_before = end.stats().imissed;
    const Frames frames = rig.frames(2 * size);
    rig.send(frames);
    wait_for(Seconds(0.05), [] { return false; });
    rig.await_cable();
    expect(end.received.packets > size, "a ring of {} held {} frames", size,
           end.received.packets - 1);

    const size_t lost = frames.size() - end.inbox.size();
    expect_some_of(rig, frames);
    if (end.xstat("rx_out_of_buffer")) {
        uint64_t missed = 0;
        const bool counted = wait_for(rig.patience(), [&] {
            missed = end.stats().imissed - missed_before;
            return missed >= lost;
        });
        expect(counted, "{} frames found no buffer, and imissed grew by {}", lost, missed);
    }
    rig.carry(rig.frames(3 * size));
}

void empty_pool(Rig& rig) {
    rte_mempool* pool = rig.add_pool(511, RTE_MBUF_DEFAULT_DATAROOM);
    rig.start({.rx_size = 128, .rx_pool = pool});
    std::vector<rte_mbuf*> held(rte_mempool_avail_count(pool));
    CHECKED(rte_pktmbuf_alloc_bulk, pool, held.data(), held.size());
    rig.send(rig.frames(300));
    const bool noticed = wait_for(rig.patience(), [&] {
        rte_mbuf* mbufs[32];
        held.insert(held.end(), mbufs, mbufs + rte_eth_rx_burst(rig.b().id, 0, mbufs, 32));
        return rig.b().stats().rx_nombuf != 0;
    });
    rte_pktmbuf_free_bulk(held.data(), held.size());
    expect(noticed, "the pool is empty, and rx_nombuf stays 0");
    rig.await_cable_and_forget();
    rig.carry(rig.frames(600));
}

// As `ip link` would, behind the driver's back.
void set_kernel_mtu(const End& end, int mtu) {
    ifreq request{};
    end.interface.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_mtu = mtu;
    const FileDescriptor control(socket(AF_INET, SOCK_DGRAM, 0));
    check(ioctl(control.get(), SIOCSIFMTU, &request) == 0 ? 0 : -errno, "SIOCSIFMTU");
}

void long_frame(Rig& rig) {
    rig.skip_unless_mlxq("this reads mlxq's own counters");
    rig.start({.tx_pool = rig.add_pool(511, 4096)});
    set_kernel_mtu(rig.a(), 4000);
    set_kernel_mtu(rig.b(), 4000);
    rig.await_cable();
    for (unsigned round = 0; round < 3; ++round) {
        rig.admit_only(rig.frames(20), {rig.frame({.size = 3000})});
    }
    const uint64_t errors = rig.b().stats().ierrors;
    expect(errors >= 3, "3 frames were too long for their buffers, and ierrors is {}", errors);
    expect(rig.b().xstat("rx_queue_resets") == 0, "the card failed the whole queue");
}

// Starts the ports so that the card may not touch one mbuf of their Rx pool. Returns that mbuf,
// which it has taken out of the pool.
rte_mbuf* start_with_forbidden_mbuf(Rig& rig) {
    rig.skip_unless_mlxq("this reads mlxq's own counters");
    fence = 0;
    is_fencing = true;
    rte_mempool* pool = rig.add_pool(1023, RTE_MBUF_DEFAULT_DATAROOM);
    std::vector<rte_mbuf*> all(pool->size);
    CHECKED(rte_pktmbuf_alloc_bulk, pool, all.data(), all.size());
    std::ranges::sort(all);
    rte_pktmbuf_free_bulk(all.data(), all.size() - 1);
    fence = reinterpret_cast<uintptr_t>(all.back()->buf_addr);
    rig.start({.rx_size = 128, .rx_pool = pool});
    is_fencing = false;
    return all.back();
}

// A failed queue is reset by a later burst.
void await_reset(Rig& rig, const End& end, const char* counter) {
    const auto send_and_look = [&] {
        rig.a().send(rig.frames(64));
        while (rig.b().poll() != 0) {
        }
        show_life();
        return end.xstat(counter) > 0;
    };
    // Reading counters is slow, so the time limit starts only once every mbuf of the pool has been
    // used.
    bool failed = false;
    for (unsigned round = 0; round < 40 && !failed; ++round) {
        failed = send_and_look();
    }
    failed = failed || wait_for(rig.patience(), send_and_look);
    expect(failed, "the card was given a buffer outside its region, and no queue failed");
    rig.await_cable_and_forget();
}

void tx_error(Rig& rig) {
    rte_mbuf* forbidden = start_with_forbidden_mbuf(rig);
    rig.carry(rig.frames(77));
    const Frame frame = rig.frame({.size = longest_frame});  // Too long to be inlined.
    std::ranges::copy(frame.bytes, rte_pktmbuf_append(forbidden, frame.bytes.size()));
    rte_mbuf_refcnt_update(forbidden, 1);  // Keeps it out of the pool, and so of B's ring.
    rig.a().send(std::span(&forbidden, 1));
    await_reset(rig, rig.a(), "tx_queue_resets");
    expect(rig.a().stats().oerrors != 0, "a send failed, and oerrors is 0");
    rig.carry(rig.frames(2500));
    rte_pktmbuf_free(forbidden);
}

// The pool is first in, first out, so the forbidden mbuf is not used again before the case ends.
void rx_error(Rig& rig) {
    rte_pktmbuf_free(start_with_forbidden_mbuf(rig));
    await_reset(rig, rig.b(), "rx_queue_resets");
    expect(rig.b().stats().ierrors != 0, "a receive failed, and ierrors is 0");
    rig.carry(rig.frames(300));
}

}  // namespace

Cases error_cases() {
    return {
        {"full-ring", "A ring of N holds N frames, and the rest are counted", full_ring},
        {"empty-pool", "An empty pool only pauses Rx", empty_pool},
        {"long-frame", "A frame that is too long for its buffer costs only itself", long_frame},
        {"tx-error", "A Tx queue recovers from a protection error", tx_error},
        {"rx-error", "An Rx queue does the same", rx_error},
    };
}

}  // namespace mlxq::selftest
