#include "rig.h"

#include <algorithm>

namespace mlxq::selftest {
namespace {

constexpr Seconds probe_interval{0.05};
constexpr Seconds straggling_time{0.003};
constexpr Seconds vf_filter_time{0.6};

// A card pads a short frame, with whatever it likes.
bool is_copy(const Bytes& arrived, const Bytes& expected) {
    return (arrived.size() == expected.size() ||
            (arrived.size() == shortest_frame && expected.size() < shortest_frame)) &&
           std::equal(expected.begin(), expected.end(), arrived.begin());
}

std::string difference(const Bytes& arrived, const Bytes& expected) {
    const auto [got, wanted] = std::ranges::mismatch(arrived, expected);
    if (arrived.size() != expected.size() || got == arrived.end()) {
        return fmt::format("one of {} bytes", arrived.size());
    }
    return fmt::format("one with {:#04x} at byte {}, not {:#04x}", *got, got - arrived.begin(),
                       *wanted);
}

// Ticks off the frames that a case expects.
class Checklist {
public:
    explicit Checklist(const Frames& expected) : expected_(expected), arrivals_(expected.size()) {}

    size_t count() const { return count_; }
    bool is_complete() const { return count_ == expected_.size(); }
    Arrivals take() { return std::move(arrivals_); }

    std::string first_missing() const {
        return fmt::format("{} (number {} of {})", expected_[first_].describe(), first_ + 1,
                           expected_.size());
    }

    void tick_off(Arrivals& inbox) {
        for (Arrival& arrival : inbox) {
            expect(!is_complete(), "a frame of {} bytes came after all that were expected",
                   arrival.bytes.size());
            arrivals_[place_of(arrival.bytes)] = std::move(arrival);
            ++count_;
            while (first_ < expected_.size() && has(first_)) {
                ++first_;
            }
        }
        inbox.clear();
    }

private:
    bool has(size_t index) const { return !arrivals_[index].bytes.empty(); }

    size_t place_of(const Bytes& arrived) const {
        for (size_t index = first_; index < expected_.size(); ++index) {
            if (!has(index) && is_copy(arrived, expected_[index].bytes)) {
                for (size_t earlier = first_; earlier < index; ++earlier) {
                    expect(has(earlier) ||
                               !expected_[earlier].recipe.same_flow(expected_[index].recipe),
                           "{} (number {} of {}) was lost or overtaken",
                           expected_[earlier].describe(), earlier + 1, expected_.size());
                }
                return index;
            }
        }
        throw std::runtime_error(fmt::format("in place of {} came {}", first_missing(),
                                             difference(arrived, expected_[first_].bytes)));
    }

    const Frames& expected_;
    Arrivals arrivals_;
    size_t first_ = 0;
    size_t count_ = 0;
};

void require_offloads(const End& end, uint64_t rx, uint64_t tx) {
    if (const char* offload = end.missing_offload(rx, tx)) {
        throw Skip(fmt::format("{} does not offer {}", end.interface, offload));
    }
}

}  // namespace

void Rig::probe(const std::string& devargs) {
    for (const Job::Port& port : job.ports) {
        if (&port == &job.ports[0] || port.device != job.ports[0].device) {
            const std::string device =
                port.device + (devargs.empty() || port.is_connectx3 ? "" : "," + devargs);
            expect(rte_dev_probe(device.c_str()) == 0, "no driver took {}", device);
        }
    }
    for (const Job::Port& port : job.ports) {
        const End& end = ends_.emplace_back(port.interface);
        expect(end.is_mlxq() != job.stock, "{} took {}", end.info.driver_name, end.interface);
    }
}

void Rig::start(Settings settings) {
    probe(settings.devargs);
    require_offloads(a(), 0, settings.tx_offloads);
    require_offloads(b(), settings.rx_offloads, 0);
    for (rte_mempool** pool : {&settings.rx_pool, &settings.tx_pool}) {
        *pool = *pool != nullptr ? *pool : &pool_;
    }
    Settings sender = settings;
    sender.rx_offloads &= RTE_ETH_RX_OFFLOAD_SCATTER;
    sender.rx_queues = 1;
    sender.rx_size = 64;
    sender.rss_key.reset();
    sender.interrupts = false;
    a().start(sender, rte_eth_dev_socket_id(a().id));
    // B sends little, but this offload also has its card look into the tunnels that it receives.
    settings.tx_offloads &= RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM & b().info.tx_offload_capa;
    settings.tx_queues = 1;
    if (settings.rss_key) {
        settings.rss_types =
            (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP) & b().info.flow_type_rss_offloads;
    }
    b().start(settings, rte_eth_dev_socket_id(b().id));
    await_cable();
}

void Rig::finish() {
    if (!ends_.empty() && b().settings.rx_pool != nullptr) {
        expect_silence();
    }
    for (const End& end : ends_) {
        CHECKED(rte_eth_dev_stop, end.id);
        CHECKED(rte_eth_dev_close, end.id);
    }
    for (const End& end : ends_) {
        if (&end == &a() || end.info.device != a().info.device) {
            CHECKED(rte_dev_remove, end.info.device);
        }
    }
    expect_no_leak(pool_);
    for (const Pool& pool : more_pools_) {
        expect_no_leak(*pool);
    }
}

rte_mempool* Rig::add_pool(unsigned count, unsigned data_room) {
    const std::string name = fmt::format("case{}", more_pools_.size());
    return more_pools_.emplace_back(make_pool(name, count, data_room, 0)).get();
}

Frame Rig::frame(Recipe recipe) {
    recipe.to = recipe.to.value_or(b().mac);
    return make_frame(recipe, a().mac, serial_++);
}

Frames Rig::frames(unsigned count, const Recipe& recipe) {
    Frames made(count);
    std::ranges::generate(made, [&] { return frame(recipe); });
    return made;
}

// A link that has just come up may lose its first frames.
void Rig::await_probe(End& from, End& to) {
    const Frame probe = make_frame({.kind = Kind::probe, .to = to.mac}, from.mac, serial_++);
    to.last_probe.clear();
    Clock::time_point sent;
    const bool crossed = wait_for(job.link_patience, [&] {
        if (Clock::now() - sent > probe_interval) {
            sent = Clock::now();
            from.send(std::span(&probe, 1));
        }
        while (to.poll() != 0 && to.last_probe != probe.bytes) {
        }
        return to.last_probe == probe.bytes;
    });
    for (const End* end : {&from, &to}) {
        expect(crossed || end->has_link(), "{} has no link", end->interface);
    }
    expect(crossed, "{} intact from {} to {} in {} s", silent_cable, from.interface, to.interface,
           job.link_patience.count());
}

void Rig::await_cable() {
    await_probe(a(), b());
    await_probe(b(), a());
}

void Rig::await_cable_and_forget() {
    await_cable();
    b().inbox.clear();
}

void Rig::await_filters() {
    wait_for(vf_filter_time, [&] { return !job.ports[1].is_vf; });
}

void Rig::send(std::span<const Frame> frames) {
    while (!frames.empty()) {
        unsigned taken = 0;
        const auto burst = frames.first(std::min<size_t>(frames.size(), longest_burst));
        expect(wait_for(patience(), [&] { return (taken = a().send(burst)) != 0; }),
               "the Tx queue takes no more frames");
        frames = frames.subspan(taken);
    }
}

Arrivals Rig::receive(const Frames& expected) {
    return convert({}, expected);
}

Arrivals Rig::convert(const Frames& sent, const Frames& expected, Pace pace) {
    // The rest of the ring is for the kernel's frames, and for buffers that a driver refills in
    // batches.
    const size_t window = b().settings.rx_size / (b().settings.mtu > RTE_ETHER_MTU ? 32 : 4);
    Checklist list(expected);
    size_t given = 0;
    const auto progress = [&] {
        const size_t room = list.count() + window - given;
        const size_t burst = std::min({size_t{pace.tx_burst}, sent.size() - given, window});
        const unsigned taken =
            burst != 0 && burst <= room ? a().send(std::span(sent).subspan(given, burst)) : 0;
        given += taken;
        const size_t before = list.count();
        b().poll(pace.rx_burst);
        list.tick_off(b().inbox);
        return taken != 0 || list.count() != before;
    };
    while (!list.is_complete()) {
        if (!wait_for(patience(), progress)) {
            throw std::runtime_error(list.first_missing() + " did not arrive");
        }
    }
    return list.take();
}

Arrivals Rig::admit_only(const Frames& wanted, const Frames& unwanted) {
    await_filters();
    send(unwanted);
    send(wanted);
    const auto refuse_unwanted = [&] {
        b().poll();
        for (const Frame& frame : unwanted) {
            for (const Arrival& arrival : b().inbox) {
                expect(!is_copy(arrival.bytes, frame.bytes), "{} was not dropped",
                       frame.describe());
            }
        }
        return b().inbox.size() >= wanted.size();
    };
    wait_for(patience(), refuse_unwanted);
    wait_for(straggling_time, [&] { return refuse_unwanted() && false; });
    return receive(wanted);
}

void Rig::expect_silence() {
    wait_for(straggling_time, [&] { return b().poll() != 0 && !b().inbox.empty(); });
    expect(b().inbox.empty(), "{} more frames came than were expected", b().inbox.size());
}

}  // namespace mlxq::selftest
