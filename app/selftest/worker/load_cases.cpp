// Traffic at full speed, from other threads: to check it, and to measure it.
#include <numa.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "cases.h"

namespace mlxq::selftest {
namespace {

constexpr unsigned load_burst = 32;

void pin_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

// Pins this thread for the object's lifetime, and picks a second processor for another thread. It
// takes the last processors, as the first have most interrupts, and prefers the card's NUMA node.
class Processors {
public:
    explicit Processors(const End& end) {
        sched_getaffinity(0, sizeof allowed_, &allowed_);
        for (int cpu = CPU_SETSIZE - 1; cpu >= 0; --cpu) {
            if (CPU_ISSET(cpu, &allowed_)) {
                order_.push_back(cpu);
            }
        }
        const int node = rte_eth_dev_socket_id(end.id);
        std::stable_partition(order_.begin(), order_.end(),
                              [&](int cpu) { return numa_node_of_cpu(cpu) == node; });
        pin_to(own());
    }
    ~Processors() { sched_setaffinity(0, sizeof allowed_, &allowed_); }

    int own() const { return order_[0]; }
    int other() const { return order_[1 % order_.size()]; }

private:
    cpu_set_t allowed_{};
    std::vector<int> order_;
};

// Follows a raw frame's Ethernet header.
struct Stamp {
    uint32_t queue;
    uint32_t serial;
};

// A thread that sends numbered copies of a frame on one of A's queues, up to `limit`.
class Source {
public:
    Source(Rig& rig, const Frame& frame, uint16_t queue, std::optional<int> cpu)
        : thread_([this, &end = rig.a(), &frame, queue, cpu](const std::stop_token& stop) {
              rte_thread_register();  // For a cache in the pool.
              if (cpu) {
                  pin_to(*cpu);
              }
              while (!stop.stop_requested()) {
                  if (send_burst(end, frame, queue) == 0 && !cpu) {
                      std::this_thread::sleep_for(std::chrono::microseconds(1));
                  }
              }
              rte_thread_unregister();
          }) {}

    std::atomic<uint64_t> limit = 0;
    alignas(RTE_CACHE_LINE_SIZE) std::atomic<uint64_t> sent = 0;

private:
    unsigned send_burst(const End& end, const Frame& frame, uint16_t queue) {
        const uint64_t first = sent.load(std::memory_order_relaxed);
        const unsigned count = std::min<uint64_t>(load_burst, limit - first);
        rte_mbuf* mbufs[load_burst];
        if (count == 0 || rte_pktmbuf_alloc_bulk(end.settings.tx_pool, mbufs, count) != 0) {
            return 0;
        }
        for (unsigned index = 0; index < count; ++index) {
            const Stamp stamp{queue, static_cast<uint32_t>(first + index)};
            mbufs[index]->pkt_len = mbufs[index]->data_len = frame.bytes.size();
            auto* data = rte_pktmbuf_mtod(mbufs[index], uint8_t*);
            std::memcpy(data, frame.bytes.data(), shortest_frame);
            std::memcpy(data + RTE_ETHER_HDR_LEN, &stamp, sizeof stamp);
        }
        const unsigned taken = rte_eth_tx_burst(end.id, queue, mbufs, count);
        rte_pktmbuf_free_bulk(mbufs + taken, count - taken);
        sent.store(first + taken, std::memory_order_relaxed);
        return taken;
    }

    std::jthread thread_;
};

// One burst. Visits the frames that start as `frame` does, and returns their number.
template <typename Visit>
unsigned take_copies(const End& end, const Frame& frame, Visit visit) {
    rte_mbuf* mbufs[load_burst];
    const unsigned count = rte_eth_rx_burst(end.id, 0, mbufs, load_burst);
    unsigned copies = 0;
    for (rte_mbuf* mbuf : std::span(mbufs, count)) {
        const auto* data = rte_pktmbuf_mtod(mbuf, const uint8_t*);
        if (std::memcmp(data, frame.bytes.data(), RTE_ETHER_HDR_LEN) == 0) {
            visit(std::span(data, mbuf->pkt_len));
            ++copies;
        }
    }
    rte_pktmbuf_free_bulk(mbufs, count);
    return copies;
}

// Each of A's queues sends `count` frames, and all must arrive whole and in order.
void stream(Rig& rig, uint64_t count) {
    const Frame frame = rig.frame({.kind = Kind::raw});
    const unsigned queues = rig.a().settings.tx_queues;
    const unsigned window = rig.b().settings.rx_size / 2 / queues;
    std::vector<uint64_t> arrived(queues);
    std::vector<std::unique_ptr<Source>> sources;
    sources.reserve(queues);
    for (unsigned queue = 0; queue < queues; ++queue) {
        sources.push_back(std::make_unique<Source>(rig, frame, queue, std::nullopt));
    }
    const auto judge = [&](std::span<const uint8_t> data) {
        constexpr unsigned rest = RTE_ETHER_HDR_LEN + sizeof(Stamp);
        Stamp stamp{};
        std::memcpy(&stamp, &data[RTE_ETHER_HDR_LEN], sizeof stamp);
        expect(data.size() == frame.bytes.size() && stamp.queue < queues &&
                   std::memcmp(&data[rest], &frame.bytes[rest], data.size() - rest) == 0,
               "a frame was changed");
        expect(stamp.serial == arrived[stamp.queue], "frame {} came in place of frame {}",
               stamp.serial, arrived[stamp.queue]);
        ++arrived[stamp.queue];
    };
    for (uint64_t total = 0; total < count * queues; show_life()) {
        for (unsigned queue = 0; queue < queues; ++queue) {
            sources[queue]->limit = std::min(count, arrived[queue] + window);
        }
        const uint64_t before = total;
        const auto progress = [&] {
            total += take_copies(rig.b(), frame, judge);
            return total != before;
        };
        expect(wait_for(rig.patience(), progress), "traffic stopped after {} frames", before);
    }
}

void ring_wrap(Rig& rig) {
    rig.start({.rx_size = 512, .tx_size = 128});
    stream(rig, (1 << 16) + 2000);
}

void counter_wrap(Rig& rig) {
    rig.start({.rx_size = 4096});
    stream(rig, (1 << 24) + 20000);
}

void threads(Rig& rig) {
    rig.start({.tx_queues = 8, .rx_size = 4096, .tx_size = 256});
    stream(rig, 10000);
}

void say_figure(const std::string& name, double value) {
    say(word::figure, name, fmt::format("{}", value));
}

// Sizes count the CRC, as is usual for rates.
void measure_rate(Rig& rig, const Processors& processors, unsigned size) {
    const Frame frame = rig.frame({.kind = Kind::raw, .size = size - RTE_ETHER_CRC_LEN});
    Source source(rig, frame, 0, processors.other());
    source.limit = UINT64_MAX;
    const auto count_for = [&](Seconds time) {
        uint64_t count = 0;
        for (const auto start = Clock::now(); Clock::now() - start < time; show_life()) {
            for (unsigned burst = 0; burst < 64; ++burst) {
                count += take_copies(rig.b(), frame, [](auto) {});
            }
        }
        return count;
    };
    expect(wait_for(rig.patience(), [&] { return count_for(rig.job.measuring_time / 10) != 0; }),
           "no frame arrived");
    const auto start = Clock::now();
    const uint64_t sent_before = source.sent;
    const uint64_t received = count_for(rig.job.measuring_time);
    const uint64_t sent = source.sent - sent_before;
    const double microseconds = Seconds(Clock::now() - start).count() * 1e6;
    say_figure(fmt::format("sent_{}_mpps", size), sent / microseconds);
    say_figure(fmt::format("received_{}_mpps", size), received / microseconds);
}

void rate(Rig& rig) {
    rig.start();
    const Processors processors(rig.b());
    say(word::fact, "processors", fmt::format("{} and {}", processors.other(), processors.own()));
    for (const unsigned size : {RTE_ETHER_MIN_LEN, RTE_ETHER_MAX_LEN}) {
        measure_rate(rig, processors, size);
        rig.await_cable_and_forget();
    }
}

void cross(Rig& rig, End& from, End& to, const Frame& frame) {
    rte_mbuf* mbuf = from.to_mbuf(frame);
    expect(rte_eth_tx_burst(from.id, 0, &mbuf, 1) == 1, "an idle Tx queue is full");
    const auto arrived = [&] { return take_copies(to, frame, [](auto) {}) != 0; };
    // No card takes longer than this. After it, the loop sleeps, as spinning may be starving the
    // model's thread.
    for (const auto start = Clock::now(); Clock::now() - start < Seconds(0.002);) {
        if (arrived()) {
            return;
        }
    }
    expect(wait_for(rig.patience(), arrived), "a frame from {} did not arrive", from.interface);
}

void latency(Rig& rig) {
    rig.start();
    const Processors processors(rig.b());
    const Frame out = rig.frame({.kind = Kind::raw});
    const Frame back = make_frame({.kind = Kind::raw, .to = rig.a().mac}, rig.b().mac, 0);
    std::vector<Seconds> trips;
    for (const auto first = Clock::now();
         trips.empty() || Clock::now() - first < rig.job.measuring_time; show_life()) {
        const auto start = Clock::now();
        cross(rig, rig.a(), rig.b(), out);
        cross(rig, rig.b(), rig.a(), back);
        trips.emplace_back(Clock::now() - start);
    }
    std::ranges::sort(trips);
    say_figure("round_trip_median_us", trips[trips.size() / 2].count() * 1e6);
    say_figure("round_trip_p99_us", trips[trips.size() * 99 / 100].count() * 1e6);
}

}  // namespace

Cases load_cases() {
    return {
        {"ring-wrap", "Short rings stay full past the wrap of a 16-bit index", ring_wrap},
        {counter_wrap_case, "17 million frames pass the wrap of a 24-bit index", counter_wrap},
        {"threads", "Eight threads send at once, on a queue each", threads},
        {"rate", "Measures the packet rate of one queue", rate},
        {"latency", "Measures the round trip of one frame", latency},
    };
}

}  // namespace mlxq::selftest
