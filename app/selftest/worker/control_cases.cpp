// Stops, starts, the link, interrupts and counters.
#include <rte_interrupts.h>

#include "cases.h"

namespace mlxq::selftest {
namespace {

// Leaves frames unread in B's queue.
void leave_frames_waiting(Rig& rig, unsigned count) {
    rig.send(rig.frames(count, {.kind = Kind::raw}));
    wait_for(Seconds(0.005), [] { return false; });
}

void restart(Rig& rig) {
    rig.start({.rx_size = 256, .tx_size = 256});
    for (const unsigned count : {1, 37, 300, 515}) {
        rig.carry(rig.frames(count));
        leave_frames_waiting(rig, 20);
        rig.a().restart();
        rig.b().restart();
        rig.await_cable_and_forget();
    }
    rig.carry(rig.frames(600));
}

// Unlike a port's restart, this takes the card's queues through their reset state and reuses them.
void queue_restart(Rig& rig) {
    rig.skip_unless_mlxq("net/mlx4 cannot stop a queue, and net/mlx5 needs DevX for it");
    rig.start({.rx_size = 256, .tx_size = 256});
    for (const unsigned count : {1, 37, 300, 515}) {
        rig.carry(rig.frames(count));
        leave_frames_waiting(rig, 20);
        CHECKED(rte_eth_dev_rx_queue_stop, rig.b().id, 0);
        leave_frames_waiting(rig, 20);
        CHECKED(rte_eth_dev_tx_queue_stop, rig.a().id, 0);
        CHECKED(rte_eth_dev_tx_queue_start, rig.a().id, 0);
        CHECKED(rte_eth_dev_rx_queue_start, rig.b().id, 0);
        rig.await_cable_and_forget();
    }
    rig.carry(rig.frames(600));
}

void link(Rig& rig) {
    rig.start();
    End& end = rig.b();
    CHECKED(rte_eth_dev_set_link_down, end.id);
    expect(wait_for(rig.job.link_patience, [&] { return !end.has_link(); }),
           "the link was taken down, and the driver says that it is up");
    CHECKED(rte_eth_dev_set_link_up, end.id);
    expect(wait_for(rig.job.link_patience, [&] { return end.has_link(); }),
           "the link did not come back in {} s", rig.job.link_patience.count());
    rig.await_cable();
    rig.carry(rig.frames(100));
}

void interrupts(Rig& rig) {
    rig.start({.interrupts = true});
    const uint16_t port = rig.b().id;
    CHECKED(rte_eth_dev_rx_intr_ctl_q, port, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, nullptr);
    for (unsigned round = 1; round <= 10; ++round) {
        while (rig.b().poll() != 0) {
        }
        CHECKED(rte_eth_dev_rx_intr_enable, port, 0);
        const Frames frames = rig.frames(1);
        rig.send(frames);
        rte_epoll_event event{};
        expect(wait_for(rig.patience(),
                        [&] { return rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 1) > 0; }),
               "frame {} raised no interrupt", round);
        CHECKED(rte_eth_dev_rx_intr_disable, port, 0);
        rig.receive(frames);
    }
    CHECKED(rte_eth_dev_rx_intr_ctl_q, port, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_DEL, nullptr);
}

// On the direct paths, tx_done_cleanup posts a NOP WQE to get a CQE.
void tx_cleanup(Rig& rig) {
    rig.skip_unless_mlxq("the stock drivers have no tx_done_cleanup");
    rte_mempool* pool = rig.add_pool(255, RTE_MBUF_DEFAULT_DATAROOM);
    rig.start({.tx_pool = pool});
    for (const unsigned count : {1, 3, 40}) {
        rig.carry(rig.frames(count));
        const bool all_back = wait_for(rig.patience(), [&] {
            CHECKED(rte_eth_tx_done_cleanup, rig.a().id, 0, 0);
            CHECKED(rte_eth_tx_done_cleanup, rig.b().id, 0, 0);
            return rte_mempool_full(pool) != 0;
        });
        expect(all_back, "an idle Tx queue keeps {} mbufs", rte_mempool_in_use_count(pool));
    }
}

void expect_count(const char* name, uint64_t counted, uint64_t right) {
    expect(counted == right, "{} is {}, not {}", name, counted, right);
}

void counters(Rig& rig) {
    rig.start();
    for (End* end : {&rig.a(), &rig.b()}) {
        CHECKED(rte_eth_stats_reset, end->id);
        end->sent = end->received = {};
    }
    for (const unsigned size : {shortest_frame, 333U, longest_frame}) {
        rig.carry(rig.frames(100, {.size = size}));
    }
    const rte_eth_stats sender = rig.a().stats();
    const rte_eth_stats receiver = rig.b().stats();
    expect_count("opackets", sender.opackets, rig.a().sent.packets);
    expect_count("obytes", sender.obytes, rig.a().sent.bytes);
    expect_count("oerrors", sender.oerrors, 0);
    expect_count("ipackets", receiver.ipackets, rig.b().received.packets);
    expect_count("ibytes", receiver.ibytes, rig.b().received.bytes);
    expect_count("ierrors", receiver.ierrors, 0);
}

// These count the kernel's frames too, and the kernel may take a while to read them.
void port_counters(Rig& rig) {
    rig.start();
    constexpr unsigned count = 200;
    const std::array<std::pair<End*, const char*>, 2> counters{
        {{&rig.a(), "tx_broadcast_packets"}, {&rig.b(), "rx_broadcast_packets"}}};
    for (const auto& counter : counters) {
        const End& end = *counter.first;
        const char* name = counter.second;
        const std::optional<uint64_t> before = end.xstat(name);
        skip_if(!before, fmt::format("{} has no {}", end.interface, name));
        rig.carry(rig.frames(count, {.kind = Kind::raw, .to = Mac{255, 255, 255, 255, 255, 255}}));
        uint64_t growth = 0;
        const bool counted = wait_for(rig.patience(), [&] {
            growth = end.xstat(name).value() - *before;
            return growth >= count;
        });
        expect(counted, "{} grew by {} after {} broadcasts", name, growth, count);
    }
}

}  // namespace

Cases control_cases() {
    return {
        {"restart", "Ports stop and start with frames in their rings", restart},
        {"queue-restart", "Queues do the same", queue_restart},
        {link_case, "The link goes down and comes back", link},
        {"interrupts", "A frame wakes a sleeping Rx queue", interrupts},
        {"tx-cleanup", "An idle Tx queue gives every mbuf back", tx_cleanup},
        {"counters", "Statistics match the frames and bytes", counters},
        {"port-counters", "The card's own counters follow the traffic", port_counters},
    };
}

}  // namespace mlxq::selftest
