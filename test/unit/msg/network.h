// Engines on a seeded network, in simulated time.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "protocol/engine.h"

namespace mlxq::msg::test {

using namespace std::chrono_literals;
using Data = std::vector<std::byte>;

inline Data pattern_of(size_t size, uint64_t seed) {
    Data data(size);
    std::minstd_rand dice(seed + 1);
    // A prime period, so that no misplaced fragment fits.
    std::generate_n(data.begin(), std::min<size_t>(size, 251), [&] { return std::byte(dice()); });
    for (size_t done = 251; done < size; done *= 2) {
        std::memcpy(data.data() + done, data.data(), std::min(done, size - done));
    }
    return data;
}

inline std::vector<iovec> halves_of(Data& data) {
    const size_t half = data.size() / 2;
    return {{data.data(), half}, {data.data() + half, data.size() - half}};
}

struct Operation {
    Data data;
    Ticket ticket{};
    std::optional<Completion> result;

    bool is(Status status) const { return result && result->status == status; }
    Data received() const { return {data.begin(), data.begin() + result->received}; }
};

struct Weather {
    double loss = 0;
    double repeats = 0;
    double reordering = 0;
    double corruption = 0;
    double busy = 0;
    Duration latency = 5us;
    // Each host's switch port takes this long for a frame, and holds so many.
    Duration frame_time = 0us;
    int64_t switch_buffer = 0;
};

struct Datagram {
    Address source;
    Address destination;
    Lane lane;
    Data bytes;
};

class Network;

class Host final : public Wire {
public:
    Host(Network& network, const BusinessCard& business_card, const Settings& settings);

    Operation& send(Host& to, uint64_t tag, size_t size, Until until = Until::copied) {
        Operation& send = operations_.emplace_back(Operation{pattern_of(size, tag), {}, {}});
        const iovec buffer{send.data.data(), size};
        send.ticket = engine.send(id_of(to), {tag}, {&buffer, 1}, note_in(send), until);
        return send;
    }

    // In two parts, which are overwritten at once. Null if it is refused.
    const Operation* inject(Host& to, uint64_t tag, size_t size) {
        Data data = pattern_of(size, tag);
        const iovec parts[]{{data.data(), size / 3}, {data.data() + size / 3, size - size / 3}};
        if (!engine.inject(id_of(to), {tag}, parts)) {
            return nullptr;
        }
        std::ranges::fill(data, std::byte{0xee});
        const Completion done{{id_of(to), {tag}, size}};
        return &operations_.emplace_back(Operation{pattern_of(size, tag), {}, done});
    }

    template <typename PatternOrClaim = Pattern>
    Operation& receive(const PatternOrClaim& which, size_t size) {
        Operation& receive = operations_.emplace_back(Operation{Data(size), {}, {}});
        const iovec buffer{receive.data.data(), size};
        receive.ticket = engine.receive(which, {&buffer, 1}, note_in(receive));
        return receive;
    }

    Operation& receive(Host& from, uint64_t tag, size_t size) {
        return receive({id_of(from), tag}, size);
    }

    Operation& read(const Location& from, size_t size) {
        Operation& read = operations_.emplace_back(Operation{Data(size), {}, {}});
        engine.read(from, halves_of(read.data), note_in(read));
        return read;
    }

    Operation& write(const Location& to, Data data, std::optional<uint64_t> note = {}) {
        Operation& write = operations_.emplace_back(Operation{std::move(data), {}, {}});
        engine.write(to, halves_of(write.data), note_in(write), note);
        return write;
    }

    // The operation's data is what it fetches.
    Operation& fetch(const Location& at, Atomic atomic, Data operands, Data comparands = {}) {
        Operation& fetch = operations_.emplace_back(Operation{Data(operands.size()), {}, {}});
        engine.atomic(at, atomic, halves_of(kept_.emplace_back(std::move(operands))),
                      halves_of(kept_.emplace_back(std::move(comparands))), halves_of(fetch.data),
                      note_in(fetch));
        return fetch;
    }

    Callback note_in(Operation& operation) {
        ++pending;
        return [this, &operation](const Completion& result) {
            if (std::exchange(operation.result, result)) {
                throw std::logic_error("an operation completed twice");
            }
            --pending;
        };
    }

    PeerId id_of(const Host& other) { return engine.add_peer(other.name); }

    uint64_t counter(std::string_view name) const {
        const auto counters = engine.counters();
        return std::map(counters.begin(), counters.end()).at(name);
    }

    bool progress() {
        const bool was_busy = engine.turn();
        Callback callback;
        for (Completion result; runs_callbacks && engine.take_completion(callback, result);) {
            callback(result);
        }
        return was_busy;
    }

    std::byte* add(const Address& destination, Lane lane, size_t size) override;
    void flush() override;
    unsigned poll(Lane lane, FrameSink& sink, Time now) override {
        unsigned count = 0;
        auto& queue = arriving[lane];
        for (++polls[lane]; count < 16 && !queue.empty() && queue.begin()->first <= now; ++count) {
            const Datagram datagram = std::move(queue.extract(queue.begin()).mapped());
            sink.on_frame(datagram.source, datagram.bytes);
        }
        return count;
    }
    unsigned capacity() const override { return ring_size * 3 / 4; }

    const BusinessCard business_card;
    const std::string name;
    std::array<std::multimap<Time, Datagram>, 2> arriving;
    std::array<unsigned, 2> polls{};
    Time switch_free_at;
    unsigned ring_size = 1024;
    bool is_running = true;
    bool is_paused = false;  // Unlike one that is not running, it keeps the frames that come.
    bool runs_callbacks = true;
    size_t pending = 0;

private:
    Network& network_;
    std::vector<Datagram> leaving_;
    std::deque<Operation> operations_;
    std::deque<Data> kept_;

public:
    Engine engine;
};

class Network final : public Clock {
public:
    explicit Network(unsigned seed = 1, const Weather& weather = {})
        : weather(weather), dice(seed) {}

    Time now() override { return now_; }
    bool chance(double odds) { return odds > 0 && std::bernoulli_distribution(odds)(dice); }

    Host& add_host(const Settings& settings = {}, uint16_t fragment_size = 1400) {
        const auto number = static_cast<uint32_t>(hosts.size() + 1);
        return start({{{2, uint8_t(number >> 8), uint8_t(number)}, number, {4000, 4001}},
                      fragment_size,
                      0,
                      settings.crc},
                     settings);
    }

    // Another process takes the host's address.
    Host& restart(Host& host) {
        host.is_running = false;
        return start(host.business_card, {});
    }

    void carry(Datagram datagram) {
        Host& host = *by_address_.at(datagram.destination.ip);
        if (!host.is_running || (filter && !filter(datagram)) || chance(weather.loss)) {
            return;
        }
        host.switch_free_at = std::max(host.switch_free_at, now_);
        if (host.switch_free_at - now_ > weather.switch_buffer * weather.frame_time) {
            ++overflows;
            return;
        }
        host.switch_free_at += weather.frame_time;
        if (!datagram.source.shares_port_with(datagram.destination) && chance(weather.corruption)) {
            datagram.bytes[dice() % datagram.bytes.size()] ^= std::byte(1 << dice() % 8);
        }
        do {
            const Duration lag = chance(weather.reordering) ? Duration(dice() % 300'000) : 0ns;
            host.arriving[datagram.lane].emplace(host.switch_free_at + weather.latency + lag,
                                                 datagram);
        } while (chance(weather.repeats));
    }

    // Time goes faster while nothing happens, to a step of a millisecond.
    bool run_until(const std::function<bool()>& is_done, Duration patience = 5s) {
        Duration step = 2us;
        for (const Time deadline = now_ + patience; !is_done(); now_ += step) {
            if (now_ >= deadline) {
                return false;
            }
            bool is_active = false;
            for (Host& host : hosts) {
                if (host.is_running && !host.is_paused) {
                    is_active |= host.progress();
                    is_active |= !host.arriving[0].empty() || !host.arriving[1].empty();
                }
            }
            step = is_active ? std::max<Duration>(2us, weather.latency / 4)
                             : std::min<Duration>(step * 5 / 4, 1ms);
        }
        return true;
    }

    void run_for(Duration time) {
        run_until([] { return false; }, time);
    }

    // Until every operation of every running host has completed.
    bool finish(Duration patience = 5s) {
        return run_until(
            [&] {
                return std::ranges::all_of(
                    hosts, [](const Host& host) { return !host.is_running || host.pending == 0; });
            },
            patience);
    }

    void skip(Duration time) { now_ += time; }

    Weather weather;
    std::mt19937 dice;
    std::deque<Host> hosts;
    // Sees each frame, and may change it. False loses it.
    std::function<bool(Datagram&)> filter;
    unsigned overflows = 0;

private:
    Host& start(BusinessCard business_card, const Settings& settings) {
        business_card.incarnation = dice();
        return *(by_address_[business_card.address.ip] =
                     &hosts.emplace_back(*this, business_card, settings));
    }

    Time now_{1h};
    std::map<uint32_t, Host*> by_address_;
};

inline Host::Host(Network& network, const BusinessCard& business_card, const Settings& settings)
    : business_card(business_card),
      name(business_card.text()),
      network_(network),
      engine(settings, business_card, *this, network) {}

inline std::byte* Host::add(const Address& destination, Lane lane, size_t size) {
    if (size > frame_overhead + business_card.fragment_size &&
        !destination.shares_port_with(business_card.address)) {
        throw std::logic_error("a frame is longer than the MTU");
    }
    return network_.chance(network_.weather.busy)
               ? nullptr
               : leaving_
                     .emplace_back(Datagram{business_card.address, destination, lane, Data(size)})
                     .bytes.data();
}

inline void Host::flush() {
    for (Datagram& datagram : std::exchange(leaving_, {})) {
        network_.carry(std::move(datagram));
    }
}

inline Frame parsed(const Datagram& datagram) {
    Frame frame;
    frame.parse(datagram.bytes);
    return frame;
}

inline bool carries(const Datagram& datagram, Op op) {
    const Frame frame = parsed(datagram);
    return frame.header.kind == Kind::control && frame.record.op == op;
}

}  // namespace mlxq::msg::test
