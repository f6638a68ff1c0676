#include "forwarder.h"

#include <fmt/core.h>
#include <rte_cycles.h>
#include <rte_mbuf_dyn.h>
#include <rte_net.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <stdexcept>

#include "card.h"

extern "C" {
[[gnu::noipa]] uint16_t bench_rx_burst(uint16_t port, uint16_t queue, rte_mbuf** packets,
                                       uint16_t count) {
    return rte_eth_rx_burst(port, queue, packets, count);
}

[[gnu::noipa]] uint16_t bench_tx_burst(uint16_t port, uint16_t queue, rte_mbuf** packets,
                                       uint16_t count) {
    return rte_eth_tx_burst(port, queue, packets, count);
}
}

namespace mlxq::bench {
namespace {

// A program asks for a full burst however few frames wait.
constexpr unsigned usual_burst = 32;

constexpr size_t vlan_tag_at = 2 * RTE_ETHER_ADDR_LEN;

uint64_t rx_flags_of(const Workload& workload) {
    uint64_t timestamp = 0;
    if (workload.timestamp) {
        CHECKED(rte_mbuf_dyn_rx_timestamp_register, nullptr, &timestamp);
    }
    // net/mlx5 vouches only for the outer headers, which in some tunnels end with IP.
    const harness::Tunnel tunnel = tunnel_of(workload).frames;
    const bool has_l4 = tunnel != harness::Tunnel::gre && tunnel != harness::Tunnel::ip;
    return (workload.rx_checksum ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0) |
           (workload.rx_checksum && has_l4 ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : 0) |
           (workload.rss_hash ? RTE_MBUF_F_RX_RSS_HASH : 0) |
           (workload.vlan_strip ? RTE_MBUF_F_RX_VLAN_STRIPPED : 0) |
           (workload.mark ? RTE_MBUF_F_RX_FDIR_ID : 0) | timestamp;
}

// net/mlx5 has no offload for IP-in-IP by that name, and takes the same frames as any IP tunnel.
Workload as_it_can_ask(const Driver& driver, Workload workload) {
    if (workload.tunnel == "IPIP" && driver.name != "net_mlxq") {
        workload.tunnel = "IP";
    }
    return workload;
}

// As testpmd's macswap does it: four packets at a time, with the next four frames prefetched.
void swap_addresses(rte_mbuf* const* packets, unsigned count) {
    using Bytes [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint8_t;
    for (unsigned index = 0; index < count; ++index) {
        if (index % 4 == 0 && index + 8 <= count) {
            for (unsigned ahead = 4; ahead < 8; ++ahead) {
                rte_prefetch0(rte_pktmbuf_mtod(packets[index + ahead], void*));
            }
        }
        Bytes* start = rte_pktmbuf_mtod(packets[index], Bytes*);
        *start = __builtin_shufflevector(*start, *start, 6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5, 12,
                                         13, 14, 15);
        packets[index]->ol_flags &= RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
        packets[index]->l2_len = sizeof(rte_ether_hdr);
        packets[index]->l3_len = sizeof(rte_ipv4_hdr);
    }
}

uint64_t fenced_cycles() {
    rte_rmb();
    const uint64_t now = rte_rdtsc();
    rte_rmb();
    return now;
}

// Calls `burst` with the number of packets moved so far, until all have moved or it moves none.
unsigned move_all(unsigned count, auto burst) {
    unsigned moved = 0;
    while (moved < count) {
        const unsigned more = burst(moved);
        if (more == 0) {
            break;
        }
        moved += more;
    }
    return moved;
}

void require_all(unsigned moved, unsigned count, const char* verb) {
    if (moved != count) {
        throw std::runtime_error(fmt::format("{} {} packets of {}; the card's drops: {}", verb,
                                             moved, count, card::frames().causes));
    }
}

}  // namespace

class Forwarder::Meter {
public:
    explicit Meter(bool counted) : counted_(counted) {}

    unsigned rx(auto work) { return measure(cycles_.rx, work); }
    unsigned tx(auto work) { return measure(cycles_.tx, work); }
    unsigned loop(auto work) { return measure(cycles_.loop, work); }
    const Cost& cycles() const { return cycles_; }

private:
    // The first two readings give the cost of reading, which is taken off.
    unsigned measure(double& cycles, auto work) {
        toggle_collection();
        rte_mb();  // Drains the model's stores, so that the driver is not charged for them.
        const uint64_t before = fenced_cycles();
        const uint64_t start = fenced_cycles();
        const unsigned result = work();
        const uint64_t end = fenced_cycles();
        toggle_collection();
        cycles += static_cast<double>(end - start) - static_cast<double>(start - before);
        return result;
    }

    void toggle_collection() const {
        if (counted_) {
            CALLGRIND_TOGGLE_COLLECT;
        }
    }

    bool counted_;
    Cost cycles_;
};

Forwarder::Forwarder(const Driver& driver, const Workload& workload)
    : workload_(as_it_can_ask(driver, workload)),
      tx_memory_(TxMemory::of(workload)),
      port_(driver, workload_),
      traffic_(port_, workload_),
      rx_flags_(rx_flags_of(workload)) {}

Cost Forwarder::run(unsigned packets, Conditions conditions) {
    Meter meter(conditions.counted);
    unsigned done = 0;
    while (done < packets) {
        if (workload_.burst == 0) {
            poll_empty(meter);
            done += usual_burst;
        } else if (workload_.loop != Loop::none) {
            run_loop(meter, conditions.cold);
            done += workload_.burst * workload_.bursts_waiting;
        } else {
            forward_burst(meter, conditions.cold);
            done += workload_.burst;
        }
    }
    card::step();
    check_sent(injected_);
    return {meter.cycles().rx / done, meter.cycles().tx / done, meter.cycles().loop / done};
}

// One poll is too short to time, so a whole burst's worth is timed together.
void Forwarder::poll_empty(Meter& meter) {
    const unsigned received = meter.rx([&] {
        unsigned count = 0;
        for (unsigned poll = 0; poll < usual_burst; ++poll) {
            count += bench_rx_burst(port_.id(), 0, packets_.data(), usual_burst);
        }
        return count;
    });
    require_all(received, 0, "received");
}

// One step of the card sends the last frames and receives these. Returns their queue.
uint16_t Forwarder::offer(unsigned frames, bool cold) {
    const uint32_t first = injected_;
    while (injected_ < first + frames) {
        card::inject(port_.card_port(), traffic_.frame(injected_++));
    }
    card::step();
    check_sent(first);
    if (cold) {
        card::evict();
    }
    return first / workload_.burst % workload_.queues;
}

void Forwarder::run_loop(Meter& meter, bool cold) {
    const unsigned waiting = workload_.burst * workload_.bursts_waiting;
    const uint16_t queue = offer(waiting, cold);
    const auto turn = [&](unsigned) {
        const uint16_t count = bench_rx_burst(port_.id(), queue, packets_.data(), workload_.burst);
        if (workload_.loop == Loop::macswap) {
            swap_addresses(packets_.data(), count);
        }
        return bench_tx_burst(port_.id(), queue, packets_.data(), count);
    };
    require_all(meter.loop([&] { return move_all(waiting, turn); }), waiting, "forwarded");
}

void Forwarder::forward_burst(Meter& meter, bool cold) {
    const unsigned burst = workload_.burst;
    const uint32_t first = injected_;
    const uint16_t queue = offer(burst, cold);
    const auto receive = [&](unsigned have) {
        return bench_rx_burst(port_.id(), queue, &packets_[have], std::max(burst, usual_burst));
    };
    require_all(meter.rx([&] { return move_all(burst, receive); }), burst, "received");

    for (unsigned index = 0; index < burst; ++index) {
        const auto& sizes = workload_.frame_sizes;
        check_received(*packets_[index], sizes[(first + index) % sizes.size()]);
        if (workload_.tx_checksum) {
            request_offloads(*packets_[index]);
        }
        if (workload_.vlan_insert) {
            packets_[index]->ol_flags |= RTE_MBUF_F_TX_VLAN;
            packets_[index]->vlan_tci = workload_vlan;
        }
        if (tx_memory_) {
            packets_[index] = tx_memory_->move(packets_[index]);
        }
    }

    const auto send = [&](unsigned sent) {
        return bench_tx_burst(port_.id(), queue, &packets_[sent], burst - sent);
    };
    require_all(meter.tx([&] { return move_all(burst, send); }), burst, "sent");
}

// A driver must not win by leaving out work that the other does.
void Forwarder::check_received(const rte_mbuf& packet, size_t size) const {
    const bool typed = !workload_.rx_checksum || RTE_ETH_IS_IPV4_HDR(packet.packet_type) != 0;
    if (packet.pkt_len != size - (workload_.vlan_strip ? RTE_VLAN_HLEN : 0) ||
        (packet.ol_flags & rx_flags_) != rx_flags_ || !typed ||
        (workload_.vlan_strip && packet.vlan_tci != workload_vlan) ||
        (workload_.mark && packet.hash.fdir.hi != workload_mark)) {
        throw std::runtime_error(
            fmt::format("a frame of {} bytes arrived with length {}, flags {:#x} and type {:#x}",
                        size, packet.pkt_len, packet.ol_flags, packet.packet_type));
    }
}

// This spoils both checksums, so the frame leaves as it came only if the card restores them.
void Forwarder::request_offloads(rte_mbuf& packet) const {
    const harness::Frame& layout = traffic_.layout();
    packet.outer_l2_len = layout.outer_ip;
    packet.outer_l3_len = !workload_.tunnel.empty() ? sizeof(rte_ipv4_hdr) : 0;
    packet.l2_len = layout.ip - packet.outer_l2_len - packet.outer_l3_len;
    packet.l3_len = layout.transport - layout.ip;
    packet.l4_len = layout.payload - layout.transport;
    packet.tso_segsz = workload_.tso_size;
    packet.ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM |
                      (workload_.tso_size != 0 ? RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TCP_CKSUM
                                               : RTE_MBUF_F_TX_UDP_CKSUM);
    if (!workload_.tunnel.empty()) {
        packet.ol_flags |=
            tunnel_of(workload_).flag | RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IP_CKSUM;
    }
    rte_net_intel_cksum_prepare(&packet);
}

harness::Bytes Forwarder::as_sent(std::span<const uint8_t> frame) const {
    harness::Bytes bytes(frame.begin(), frame.begin() + vlan_tag_at);
    if (workload_.loop == Loop::macswap) {
        std::rotate(bytes.begin(), bytes.begin() + RTE_ETHER_ADDR_LEN, bytes.end());
    }
    if (workload_.vlan_insert) {
        constexpr std::array<uint8_t, RTE_VLAN_HLEN> tag{RTE_ETHER_TYPE_VLAN >> 8, 0, 0,
                                                         workload_vlan};
        std::ranges::copy(tag, std::back_inserter(bytes));
    }
    const auto rest = frame.subspan(vlan_tag_at + (workload_.vlan_strip ? RTE_VLAN_HLEN : 0));
    std::ranges::copy(rest, std::back_inserter(bytes));
    return bytes;
}

void Forwarder::check_sent(uint32_t up_to) {
    const auto expect = [&](std::span<const uint8_t> bytes, size_t offset) {
        const auto sent = card::capture(port_.card_port());
        if (sent.size() != offset + bytes.size() ||
            !std::equal(bytes.begin(), bytes.end(), sent.begin() + offset)) {
            throw std::runtime_error(fmt::format("frame {} {}", captured_,
                                                 sent.empty() ? "was not sent" : "was altered"));
        }
    };
    for (; captured_ < up_to; ++captured_) {
        const auto frame = traffic_.frame(captured_);
        if (workload_.tso_size == 0) {
            const bool is_changed =
                workload_.loop == Loop::macswap || workload_.vlan_strip || workload_.vlan_insert;
            is_changed ? expect(as_sent(frame), 0) : expect(frame, 0);
            continue;
        }
        const size_t header = traffic_.layout().payload;
        for (size_t at = header; at < frame.size(); at += workload_.tso_size) {
            expect(frame.subspan(at, std::min<size_t>(workload_.tso_size, frame.size() - at)),
                   header);
        }
    }
    if (!card::capture(port_.card_port()).empty()) {
        throw std::runtime_error(fmt::format("an extra frame was sent before frame {}", captured_));
    }
}

}  // namespace mlxq::bench
