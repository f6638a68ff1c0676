// Stands between the program and the driver's bursts. It steps the card before each poll, so that a
// poll finds a full burst however busy the machine is, and tells callgrind what to count.
#include <rte_ethdev.h>
#include <rte_launch.h>
#include <valgrind/callgrind.h>

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include "meter.h"
#include "mlxq_sim.h"

namespace mlxq::bench::meter {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Traffic waits for the main loop. Before that, testpmd polls a few times to flush its queues.
constexpr unsigned polls_before_traffic = 100;
// Both are several laps of any usual ring.
constexpr uint64_t warm_up_packets = 16384;
constexpr uint64_t counted_packets = 32768;
constexpr auto traffic_patience = 10s;
constexpr unsigned least_fruitless_polls = 1000;
constexpr uint64_t most_sends_without_a_poll = 10000;

struct Thread {
    bool is_collecting;  // Callgrind's own switch.
    bool has_polled;
    bool is_busy;  // It has received counted packets, and has not yet gone round its loop idle.
    uint64_t packets;
};
[[gnu::tls_model("initial-exec")]] thread_local Thread thread;

[[gnu::always_inline]] inline void collect(bool wanted) {
    if (std::exchange(thread.is_collecting, wanted) != wanted) {
        CALLGRIND_TOGGLE_COLLECT;
    }
}

class Meter {
public:
    // Returns whether to count the poll.
    bool before_poll(void* key) {
        const std::scoped_lock lock(mutex_);
        Queue& queue = queues_[key];
        if (!std::exchange(thread.has_polled, true) && gettid() != getpid()) {
            ++polling_workers_;
        }
        if (phase_ == Phase::waiting && ++queue.polls == polls_before_traffic) {
            report(polling);
            last_packet_ = Clock::now();
            phase_ = Phase::warming;
        }
        if (phase_ == Phase::warming && received_ >= warm_up_packets) {
            received_ = sent_ = sent_by_others_ = 0;
            phase_ = Phase::counting;
            CALLGRIND_START_INSTRUMENTATION;
        }
        if (phase_ == Phase::counting && received_ >= counted_packets) {
            set_busy(false);
            if (busy_threads_ == 0) {
                finish();
            }
            return false;
        }
        if (phase_ == Phase::warming || phase_ == Phase::counting) {
            step_();
        }
        return phase_ == Phase::counting && queue.has_traffic;
    }

    // Returns whether to count what the program does next.
    bool after_poll(void* key, unsigned packets, bool was_counted) {
        const std::scoped_lock lock(mutex_);
        Queue& queue = queues_[key];
        queue.has_traffic |= packets != 0;
        // A program may poll all its queues before it handles a packet, so one empty poll does not
        // make it idle. A whole round of them does.
        if (std::exchange(queue.thread_packets, thread.packets) == thread.packets && packets == 0) {
            set_busy(false);
        }
        thread.packets += packets;
        if (packets == 0) {
            check_patience();
        } else if (was_counted || phase_ == Phase::warming) {
            received_ += packets;
            fruitless_polls_ = 0;
            last_packet_ = Clock::now();
            set_busy(was_counted);
        }
        return thread.is_busy;
    }

    // This calls nothing outside the meter, whose own instructions are left out afterwards.
    void note_sends(unsigned packets) {
        sent_ += thread.is_busy ? packets : 0;
        sent_by_others_ += thread.has_polled ? 0 : packets;
        if (phase_ == Phase::waiting && ++early_sends_ == most_sends_without_a_poll) {
            report(failed, "it sends without receiving, and only received packets are counted");
        }
    }

private:
    enum class Phase : uint8_t { waiting, warming, counting, done };

    struct Queue {
        unsigned polls = 0;
        bool has_traffic = false;
        uint64_t thread_packets = 0;  // What its thread had received before the last poll.
    };

    void set_busy(bool busy) {
        busy_threads_ += int{busy} - int{std::exchange(thread.is_busy, busy)};
    }

    void check_patience() {
        if ((phase_ == Phase::warming || phase_ == Phase::counting) &&
            ++fruitless_polls_ >= least_fruitless_polls &&
            Clock::now() - last_packet_ > traffic_patience) {
            phase_ = Phase::done;
            report(failed,
                   "it polls, but no frames reach it; give a --wire whose traffic suits its ports, "
                   "rules and MTU, and let it free its mbufs");
        }
    }

    static unsigned running_workers() {
        const auto next = MLXQ_FIND(RTLD_DEFAULT, rte_get_next_lcore);
        const auto state_of = MLXQ_FIND(RTLD_DEFAULT, rte_eal_get_lcore_state);
        unsigned count = 0;
        for (unsigned lcore = next(-1, 1, 0); lcore < RTE_MAX_LCORE; lcore = next(lcore, 1, 0)) {
            count += state_of(lcore) == RUNNING ? 1 : 0;
        }
        return count;
    }

    void finish() {
        phase_ = Phase::done;
        CALLGRIND_DUMP_STATS;
        CALLGRIND_STOP_INSTRUMENTATION;
        if (running_workers() > polling_workers_ || sent_by_others_ > received_ / 100) {
            report(failed,
                   "it has threads that work without polling a port, and their work cannot be told "
                   "from their waiting; run it with each packet on one lcore");
        } else {
            report(counted, std::to_string(getpid()) + " " + std::to_string(received_) + " " +
                                std::to_string(sent_));
        }
    }

    decltype(&mlxq_sim_step) step_ = MLXQ_FIND(RTLD_DEFAULT, mlxq_sim_step);
    std::mutex mutex_;
    std::atomic<Phase> phase_ = Phase::waiting;
    std::map<void*, Queue> queues_;
    uint64_t received_ = 0;
    std::atomic<uint64_t> sent_ = 0;
    std::atomic<uint64_t> sent_by_others_ = 0;
    std::atomic<uint64_t> early_sends_ = 0;
    unsigned polling_workers_ = 0;
    int busy_threads_ = 0;
    uint64_t fruitless_polls_ = 0;
    Clock::time_point last_packet_;
};

Meter* the_meter;  // It is never destroyed, as a thread may poll while the program exits.

struct Bursts {
    eth_rx_burst_t receive;
    eth_tx_burst_t send;
};
std::array<Bursts, RTE_MAX_ETHPORTS> drivers_bursts;

template <size_t port>
uint16_t receive(void* queue, rte_mbuf** packets, uint16_t room) {
    collect(false);
    const bool is_counted = the_meter->before_poll(queue);
    collect(is_counted);
    const uint16_t count = drivers_bursts[port].receive(queue, packets, room);
    collect(false);
    collect(the_meter->after_poll(queue, count, is_counted));
    return count;
}

template <size_t port>
uint16_t send(void* queue, rte_mbuf** packets, uint16_t count) {
    const uint16_t sent = drivers_bursts[port].send(queue, packets, count);
    the_meter->note_sends(sent);
    return sent;
}

// A burst is not told its port, so each port gets functions of its own.
template <size_t... ports>
constexpr auto bursts_of(std::index_sequence<ports...>) {
    return std::array{Bursts{receive<ports>, send<ports>}...};
}
constexpr auto metered_bursts = bursts_of(std::make_index_sequence<RTE_MAX_ETHPORTS>());

void meter_port(uint16_t port) {
    auto& operations = (*MLXQ_FIND(RTLD_DEFAULT, rte_eth_fp_ops))[port];
    Dl_info driver{};
    dladdr(reinterpret_cast<void*>(operations.rx_pkt_burst), &driver);
    const std::string_view path = driver.dli_fname != nullptr ? driver.dli_fname : "";
    const std::string_view library = path.substr(path.rfind('/') + 1);
    if (!library.starts_with("librte_net_mlx")) {
        return;  // It is a virtual device, or is metered already.
    }
    if (library.starts_with("librte_net_mlxq") != (std::getenv(plugin_variable) != nullptr)) {
        report(failed, "its port went to the wrong driver, " + std::string(path));
        return;
    }
    if (the_meter == nullptr) {
        the_meter = new Meter;
    }
    drivers_bursts[port] = {std::exchange(operations.rx_pkt_burst, metered_bursts[port].receive),
                            std::exchange(operations.tx_pkt_burst, metered_bursts[port].send)};
    report(port_started);
}

}  // namespace
}  // namespace mlxq::bench::meter

[[gnu::visibility("default")]] int rte_eth_dev_start(uint16_t port_id) {
    const int result = MLXQ_FIND(RTLD_NEXT, rte_eth_dev_start)(port_id);
    if (result == 0) {
        mlxq::bench::meter::meter_port(port_id);
    }
    return result;
}
