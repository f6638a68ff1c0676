// Gives the engine a real clock and wire, a lock, and a background thread that runs the protocol
// while the program does not.
#include <mlxq/msg.h>
#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <random>
#include <thread>

#include "brief_lock.h"
#include "protocol/engine.h"
#include "timer_clock.h"
#include "wire/host_wire.h"

namespace mlxq::msg {
namespace {

using namespace std::chrono_literals;

// After this many callbacks, progress() returns so that the protocol gets its next round.
constexpr unsigned max_callbacks_per_round = 64;
// The time that the card is given to send the last acknowledgements, before its queues are stopped.
constexpr Duration drain_time = 1ms;
// After traffic, the background thread comes back this soon, since an exchange has several steps.
constexpr Duration shortest_rest = 50us;

// Signals are the program's, so the thread starts with all of them blocked.
std::jthread start_without_signals(const auto& work) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    return std::jthread(work);
}

}  // namespace

class Endpoint::Parts {
public:
    Parts(uint16_t port, const Settings& settings, const PortSettings& port_settings)
        : settings_(settings),
          wire_(port, port_settings),
          engine_(settings,
                  {wire_.address(), wire_.fragment_size(), std::random_device()(), settings.crc},
                  wire_, clock_) {
        if (settings.background_interval > 0ms) {
            background_ =
                start_without_signals([this](const std::stop_token& stop) { stand_in(stop); });
            pthread_setname_np(background_.native_handle(), "mlxq-msg");
        }
    }

    // The engine, locked until the end of the expression.
    auto engine() {
        struct Locked {
            std::lock_guard<BriefLock> lock;
            Engine& engine;
            Engine* operator->() const { return &engine; }
        };
        return Locked{std::lock_guard(lock_), engine_};
    }

    bool progress() {
        std::unique_lock lock(lock_);
        is_attended_.store(true, std::memory_order_relaxed);
        bool was_busy = engine_.turn();
        Callback callback;
        Completion completion;
        for (unsigned count = 0;
             count < max_callbacks_per_round && engine_.take_completion(callback, completion);
             ++count) {
            const bool was_last = !engine_.has_completion();
            lock.unlock();
            std::exchange(callback, nullptr)(completion);
            if (was_last) {
                return true;
            }
            lock.lock();
            was_busy = true;
        }
        return was_busy;
    }

    bool close() {
        engine()->leave();
        const auto deadline = std::chrono::steady_clock::now() + settings_.peer_timeout;
        while (!engine()->has_left() && std::chrono::steady_clock::now() < deadline) {
            if (!progress()) {
                std::this_thread::sleep_for(50us);
            }
        }
        const bool has_all_arrived = engine()->abandon();
        while (engine()->has_completion()) {
            progress();
        }
        if (!is_drained_.exchange(true)) {
            std::this_thread::sleep_for(drain_time);
        }
        return has_all_arrived;
    }

private:
    // The background thread runs the protocol whenever the program has not called progress() for an
    // interval. Without it, a peer could not tell a program that computes from one that has died.
    void stand_in(const std::stop_token& stop) {
        std::mutex unshared;
        std::unique_lock lock(unshared);
        std::condition_variable_any stopped;
        const Duration interval = settings_.background_interval;
        Duration rest = interval;
        while (!stopped.wait_for(lock, stop, rest, [&] { return stop.stop_requested(); })) {
            rest = std::min(2 * rest, interval);
            if (is_attended_.exchange(false, std::memory_order_relaxed)) {
                rest = interval;
                continue;
            }
            while (engine()->last_turn() && !stop.stop_requested() && !lock_.is_wanted() &&
                   !is_attended_.load(std::memory_order_relaxed)) {
                rest = shortest_rest;
            }
        }
    }

    const Settings settings_;
    HostWire wire_;
    TimerClock<> clock_;
    Engine engine_;
    BriefLock lock_;
    // Whether progress() has run since the background thread last looked.
    std::atomic<bool> is_attended_ = false;
    std::atomic<bool> is_drained_ = false;  // Whether close() has already waited for `drain_time`.
    std::jthread background_;
};

Endpoint::Endpoint(uint16_t port, const Settings& settings, const PortSettings& port_settings) {
    Engine::check(settings);
    parts_ = std::make_unique<Parts>(port, settings, port_settings);
}

Endpoint::~Endpoint() {
    close();
}

size_t Endpoint::memory_for(uint16_t mtu) {
    return Port::memory_for(mtu);
}

std::string Endpoint::card() const {
    return parts_->engine()->card();
}

PeerId Endpoint::add_peer(std::string_view business_card) {
    return parts_->engine()->add_peer(business_card);
}

std::optional<std::string> Endpoint::find_card(uint32_t ip, uint16_t udp_port) {
    return parts_->engine()->find_card(ip, udp_port);
}

std::optional<std::string> Endpoint::card_of_sender(uint32_t ip, uint16_t udp_port) const {
    return parts_->engine()->card_of_sender(ip, udp_port);
}

void Endpoint::forget_strangers() {
    parts_->engine()->forget_strangers();
}

void Endpoint::remove_peer(PeerId peer) {
    parts_->engine()->remove_peer(peer);
}

std::string Endpoint::card_of(PeerId peer) const {
    return parts_->engine()->card_of(peer);
}

Ticket Endpoint::send(PeerId peer, const Label& label, std::span<const iovec> buffers,
                      Callback callback, Until until) {
    return parts_->engine()->send(peer, label, buffers, std::move(callback), until);
}

bool Endpoint::inject(PeerId peer, const Label& label, std::span<const iovec> buffers) {
    return parts_->engine()->inject(peer, label, buffers);
}

Ticket Endpoint::receive(const Pattern& pattern, std::span<const iovec> buffers,
                         Callback callback) {
    return parts_->engine()->receive(pattern, buffers, std::move(callback));
}

Ticket Endpoint::receive(Claim claim, std::span<const iovec> buffers, Callback callback) {
    return parts_->engine()->receive(claim, buffers, std::move(callback));
}

Ticket Endpoint::receive_many(const Pattern& pattern, iovec buffer, size_t least_room,
                              Callback callback) {
    return parts_->engine()->receive_many(pattern, buffer, least_room, std::move(callback));
}

std::optional<Envelope> Endpoint::probe(const Pattern& pattern) {
    return parts_->engine()->probe(pattern);
}

std::optional<std::pair<Envelope, Claim>> Endpoint::claim(const Pattern& pattern) {
    return parts_->engine()->claim(pattern);
}

void Endpoint::expose(uint64_t key, Region region) {
    parts_->engine()->expose(key, std::move(region));
}

void Endpoint::conceal(uint64_t key) {
    parts_->engine()->conceal(key);
}

void Endpoint::read(const Location& from, std::span<const iovec> buffers, Callback callback) {
    parts_->engine()->read(from, buffers, std::move(callback));
}

void Endpoint::write(const Location& to, std::span<const iovec> buffers, Callback callback,
                     std::optional<uint64_t> data) {
    parts_->engine()->write(to, buffers, std::move(callback), data);
}

void Endpoint::on_write(Callback callback) {
    parts_->engine()->on_write(std::move(callback));
}

void Endpoint::atomic(const Location& at, Atomic atomic, std::span<const iovec> operands,
                      std::span<const iovec> comparands, std::span<const iovec> results,
                      Callback callback) {
    parts_->engine()->atomic(at, atomic, operands, comparands, results, std::move(callback));
}

bool Endpoint::cancel(Ticket ticket) {
    return parts_->engine()->cancel(ticket);
}

bool Endpoint::progress() {
    return parts_->progress();
}

Status Endpoint::status(PeerId peer) const {
    return parts_->engine()->status(peer);
}

void Endpoint::disconnect(PeerId peer) {
    parts_->engine()->disconnect(peer);
}

bool Endpoint::close() {
    return parts_->close();
}

std::vector<std::pair<std::string_view, uint64_t>> Endpoint::counters() const {
    return parts_->engine()->counters();
}

}  // namespace mlxq::msg
