#include "soak.h"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

namespace mlxq::soak {
namespace {

namespace card = bench::card;

constexpr unsigned longest_burst = 64;
constexpr unsigned turns_between_faults = 200;
constexpr unsigned longest_fault_turns = 80;  // Long enough to fill the rings.
constexpr unsigned longest_backlog_in = 8192;
constexpr unsigned settling_turns = 200;
constexpr int64_t memory_slack = 64 << 10;

constexpr std::array card_faults{"rx-error", "rx-length-error", "tx-error",
                                 "rx-stall", "tx-stall",        "link-down"};

// Longer than the driver waits before it tries a failed reset again.
constexpr std::chrono::milliseconds retry_pause{120};

int64_t memory_in_use() {
    const auto process = mallinfo2();
    return static_cast<int64_t>(bench::heap_in_use() + process.uordblks + process.hblkhd);
}

void require_equal(uint64_t left, uint64_t right, const char* what) {
    if (left != right) {
        throw std::runtime_error(fmt::format("{}: {} against {}", what, left, right));
    }
}

// The driver may count more, since it cannot know which unsignalled sends had left.
void require_counted(uint64_t lost, uint64_t counted, const char* counter) {
    if (lost > counted) {
        throw std::runtime_error(
            fmt::format("the driver lost {} frames, but {} is {}", lost, counter, counted));
    }
}

}  // namespace

Soak::Soak(const bench::Driver& driver, const bench::Workload& workload, uint64_t seed)
    : workload_(workload),
      port_(driver, workload),
      frames_(port_.ethdev().mac, workload.frame_sizes.front()),
      dice_(seed) {
    hoard_.reserve(port_.pool().size);
}

std::string Soak::run(uint64_t frames) {
    make_backlogs();
    suffer_until(frames / 2);
    const int64_t halfway = memory_in_use();
    suffer_until(frames);
    const int64_t growth = memory_in_use() - halfway;
    if (growth > memory_slack) {
        throw std::runtime_error(fmt::format("memory grew by {} bytes", growth));
    }
    check_recovered();
    const std::string accounts = check_accounts();
    port_.close();
    return fmt::format("{} frames, {} faults: {}; memory {:+} bytes in the second half",
                       frames_.made(), faults_, accounts, growth);
}

// The card keeps the memory of its longest backlog in each direction. Making those now keeps them
// from being taken for a leak later.
void Soak::make_backlogs() {
    move_frames(longest_backlog_in);
    while (frames_.made() < Frames::giants) {
        move_frames(longest_burst / 4);
    }
    capture_sent();
}

void Soak::suffer_until(uint64_t frames) {
    const auto traffic = [&](unsigned turns) {
        while (turns-- > 0) {
            turn(roll(longest_burst));
        }
    };
    while (frames_.made() < frames) {
        traffic(roll(2 * turns_between_faults));
        const bool resets_fail = roll(40) == 0;
        if (resets_fail) {
            card::fault(fmt::format("fail-command,nth={}", 1 + roll(4)).c_str());
            card::fault(roll(2) == 0 ? "rx-error" : "tx-error");
            faults_ += 2;
        }
        for (unsigned overlapping = 1 + roll(3); overlapping > 0; --overlapping) {
            begin_fault();
            traffic(1 + roll(longest_fault_turns / 2));
        }
        end_faults();
        if (resets_fail) {
            std::this_thread::sleep_for(retry_pause);
        }
    }
    settle();
}

void Soak::begin_fault() {
    ++faults_;
    if (const unsigned choice = roll(card_faults.size() + 1); choice < card_faults.size()) {
        card::fault(card_faults[choice]);
        return;
    }
    while (rte_mbuf* mbuf = rte_pktmbuf_alloc(&port_.pool())) {
        hoard_.push_back(mbuf);
    }
}

void Soak::end_faults() {
    std::ranges::for_each(card_faults, card::clear_fault);
    card::clear_fault("fail-command");
    rte_pktmbuf_free_bulk(hoard_.data(), hoard_.size());
    hoard_.clear();
}

void Soak::settle() {
    for (unsigned turns = 0; turns < settling_turns; ++turns) {
        turn(0);
    }
}

void Soak::turn(unsigned arrivals) {
    move_frames(arrivals);
    capture_sent();
}

void Soak::move_frames(unsigned arrivals) {
    while (arrivals-- > 0) {
        card::inject(port_.card_port(), frames_.next());
    }
    card::step();
    for (unsigned queue = 0; queue < workload_.queues; ++queue) {
        forward(queue);
    }
}

void Soak::capture_sent() {
    for (auto sent = card::capture(port_.card_port()); !sent.empty();
         sent = card::capture(port_.card_port())) {
        frames_.check(sent);
    }
}

// While the pool is to be empty, what Tx has freed is taken away too.
void Soak::forward(uint16_t queue) {
    std::array<rte_mbuf*, longest_burst> packets{};
    while (!hoard_.empty() && (packets[0] = rte_pktmbuf_alloc(&port_.pool())) != nullptr) {
        hoard_.push_back(packets[0]);
    }
    const uint16_t count =
        rte_eth_rx_burst(port_.id(), queue, packets.data(), 1 + roll(longest_burst));
    const uint16_t taken = rte_eth_tx_burst(port_.id(), queue, packets.data(), count);
    rte_pktmbuf_free_bulk(packets.data() + taken, count - taken);
    received_ += count;
    accepted_ += taken;
}

// A send queue learns of its error only from later sends, so some traffic goes first.
void Soak::check_recovered() {
    const auto lost_of_a_few_laps = [&] {
        const uint64_t lost_before = frames_.made() - frames_.checked();
        for (unsigned turns = 0; turns < workload_.descriptors; ++turns) {
            turn(4 * workload_.queues);
        }
        settle();
        return frames_.made() - frames_.checked() - lost_before;
    };
    lost_of_a_few_laps();
    require_equal(lost_of_a_few_laps(), 0, "frames lost after the last fault");
}

std::string Soak::check_accounts() const {
    const card::Frames card = card::frames();
    const uint64_t completed = card.received - card_before_.received;
    const uint64_t dropped_in = card.dropped_in - card_before_.dropped_in;
    const uint64_t dropped_out = card.dropped_out - card_before_.dropped_out;
    const rte_eth_stats stats = port_.ethdev().stats();

    const uint64_t lost_in = completed - received_;
    const uint64_t lost_out = accepted_ - frames_.checked() - dropped_out;
    require_equal(frames_.made(), completed + dropped_in, "frames offered, and the card's count");
    require_equal(received_, stats.ipackets, "frames received, and ipackets");
    require_counted(lost_in, stats.ierrors, "ierrors");
    require_counted(lost_out, stats.oerrors, "oerrors");
    return fmt::format(
        "{} delivered, {} dropped by the card, {} refused by a full ring, {} lost in Rx "
        "(ierrors {}), {} lost in Tx (oerrors {})",
        frames_.checked(), dropped_in + dropped_out, received_ - accepted_, lost_in, stats.ierrors,
        lost_out, stats.oerrors);
}

}  // namespace mlxq::soak
