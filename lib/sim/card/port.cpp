#include "card/port.h"

#include <linux/if_ether.h>

#include <algorithm>
#include <utility>

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

constexpr auto settling_time = 500ms;
// A replay waits for the program to release CQEs. After this long, it assumes that the program
// reads them without updating the doorbell record, and goes on.
constexpr auto window_patience = 2s;
// A generator's frame may be for a queue that nobody reads, so it tries a few others.
constexpr unsigned generator_tries = 16;
// The address of the VF that the fault `sriov` gives each port.
constexpr Mac vf_mac{0x02, 0, 0, 0, 0xff, 0x01};

void count(Traffic& traffic, Bytes frame) {
    const auto destination = load<Mac>(frame.data());
    Cast cast = Cast::unicast;
    if (is_multicast(destination)) {
        cast = destination == broadcast_mac ? Cast::broadcast : Cast::multicast;
    }
    traffic.frames[cast].add();
    traffic.bytes[cast].add(static_cast<int64_t>(frame.size()));
}

}  // namespace

Port::Port(unsigned index, Wire& wire, const Steering& steering)
    : index_(index),
      wire_(wire),
      pacing_(wire.pacing_of(index)),
      card_(run().card()),
      counters_(run().ports[index]),
      input_(run().inputs[index]),
      steering_(steering) {}

// Delivering a whole receive ring at once could overflow the send ring of a program that forwards.
unsigned Port::replay_window() {
    return std::max(64U, run().config.compress);
}

bool Port::too_long(Bytes frame) const {
    return frame.size() > interface().mtu + card_.mtu_overhead();
}

void Port::transmit(Bytes frame, const Mac& destination) {
    if (destination == vf_mac && run().faults.active(Fault::sriov, index_)) {
        counters_.drops[Drop::tx_to_vf].add();
    } else if (!run().link_up(index_)) {
        counters_.drops[Drop::tx_link_down].add();
    } else if (too_long(frame)) {
        counters_.drops[Drop::tx_over_mtu].add();
    } else if (!wire_.send(index_, frame)) {
        counters_.drops[Drop::tx_wire_full].add();
    } else {
        count(counters_.out, frame);
    }
}

void Port::chatter() {
    constexpr std::array<std::pair<Mac, uint16_t>, 3> kinds{{
        {broadcast_mac, ETH_P_ARP},
        {{0x33, 0x33, 0, 0, 0, 0x02}, ETH_P_IPV6},
        {{0x01, 0x80, 0xc2, 0, 0, 0x0e}, ETH_P_LLDP},
    }};
    for (const auto& [destination, type] : kinds) {
        std::array<uint8_t, min_frame_size> frame{};
        store(&frame[0], destination);
        store(&frame[sizeof(Mac)], interface().mac);
        store_be16(&frame[2 * sizeof(Mac)], type);
        transmit(frame, destination);
    }
}

bool Port::rules_have_settled() const {
    const Time::time_point changed{Time::duration(input_.rules_changed.load())};
    return Time::now() - changed >= settling_time;
}

bool Port::wire_may_start() {
    // Under Linux the kernel's own queues take frames too. Otherwise only programs' rules do.
    const bool waits_for_rules =
        pacing_ != Pacing::immediate ||
        (run().config.wire[index_].kind == WireKind::tap && !run().config.has_guest);
    if (waits_for_rules && !steering_.has_program_rules()) {
        wire_.skip_missed(index_);
        return false;
    }
    raise_to(input_.rules_changed, steering_.last_change().time_since_epoch().count());
    if (pacing_ == Pacing::immediate || (pacing_ == Pacing::timed && input_.position != 0)) {
        return true;
    }
    return run().link_up(index_) && !run().faults.active(Fault::rx_stall, index_) &&
           (pacing_ == Pacing::on_demand || rules_have_settled());
}

unsigned Port::receive(unsigned budget) {
    if (!wire_may_start()) {
        return 0;
    }
    const bool replays = pacing_ == Pacing::lossless;
    if (replays) {
        budget = std::min(budget, replay_window());
        window_suspended_ = Time::now() - last_replayed_ > window_patience;
    }
    unsigned taken = 0;
    bool is_full = false;
    for (unsigned refused = 0; taken < budget && refused < generator_tries;) {
        const Bytes frame = wire_.peek(index_);
        if (frame.empty()) {
            break;
        }
        if (offer(frame)) {
            ++taken;
        } else if (pacing_ != Pacing::on_demand) {
            is_full = true;
            break;
        } else {
            ++refused;
        }
        wire_.pop(index_);
    }
    if (run().config.pauses) {
        wire_.ask_for_pause(index_, is_full);
    }
    if (replays && taken != 0) {
        last_replayed_ = Time::now();
    }
    return taken;
}

bool Port::offer(Bytes frame) {
    std::array<uint8_t, min_frame_size> padded{};
    if (frame.size() < padded.size()) {
        std::ranges::copy(frame, padded.begin());
        frame = padded;
    }
    deliveries_.clear();
    verdict_.counters.clear();
    const std::optional<Drop> filtered = filter(frame);
    const std::optional<Drop> drop = filtered ? filtered : steer(frame);
    if (pacing_ == Pacing::on_demand && drop == Drop::over_mtu &&
        !std::exchange(has_told_of_mtu_, true)) {
        std::fprintf(stderr,
                     "mlxq sim: gen's frames of %zu bytes exceed port %u's MTU, so they do not "
                     "arrive; raise it in the program, or lower their size\n",
                     frame.size(), index_);
    }
    if (!has_room()) {
        return false;
    }
    count_arrival(frame, filtered, drop);
    for (FlowCounter* counter : verdict_.counters) {
        ++counter->packets;
        counter->bytes += frame.size() + crc_size;
    }
    for (const Delivery& delivery : deliveries_) {
        const std::optional<Drop> lost = delivery.queue->receive(delivery.arrival, index_);
        const bool passes_program = delivery.is_kernels && steering_.has_program_rules();
        (lost             ? counters_.drops[*lost]
         : passes_program ? counters_.drops[Drop::kernel]
                          : counters_.received)
            .add();
    }
    return true;
}

// A frame is left to the kernel only if no process's rule matches it. The first process to see it
// counts it as that, and one that comes later takes the count back.
void Port::count_arrival(Bytes frame, std::optional<Drop> filtered, std::optional<Drop> drop) {
    const bool matches = !filtered && drop != Drop::kernel;
    const std::optional<uint64_t> number = wire_.number(index_);
    const auto sighting = number ? input_.sight(*number, matches) : Input::Sighting::first;
    if (sighting == Input::Sighting::first) {
        counters_.offered.add();
        wire_.note_arrival(index_, frame);
        if (!filtered) {
            count(counters_.in, frame);
        }
    } else if (sighting == Input::Sighting::first_to_match ||
               (sighting == Input::Sighting::forgotten && matches &&
                counters_.drops[Drop::kernel].value() != 0)) {
        counters_.drops[Drop::kernel].add(-1);
    }
    if (drop && (matches || sighting == Input::Sighting::first)) {
        counters_.drops[*drop].add();
    }
}

std::optional<Drop> Port::filter(Bytes frame) const {
    if (!run().link_up(index_)) {
        return Drop::link_down;
    }
    if (too_long(frame)) {
        return Drop::over_mtu;
    }
    // From ConnectX-4 on, the embedded switch filters a VF's frames by address. A ConnectX-3 does
    // not: its PF checks each of a VF's rules instead.
    if (card_.is_vf && !card_.is_mlx4() && !interface().accepts(load<Mac>(frame.data()))) {
        return Drop::vport_filter;
    }
    return std::nullopt;
}

std::optional<Drop> Port::steer(Bytes frame) {
    headers_ = parse_headers(frame, card_.last_tunnel(last_tunnel_on_receive));
    Fields fields = extract_fields(frame, headers_);
    if (run().faults.active(Fault::bad_steering, index_)) {
        fields = {};
        fields.copy(match::destination_mac, interface().mac.data());
    }
    verdict_.receivers.clear();
    verdict_.tag = 0;
    verdict_.dropped = false;
    steering_.steer(fields, verdict_);
    if (verdict_.receivers.empty()) {
        return verdict_.dropped ? Drop::rule : Drop::kernel;
    }
    if (run().faults.active(Fault::bad_offloads, index_)) {
        headers_.outer.ip_version = headers_.inner.ip_version = 0;
        headers_.outer.transport = headers_.inner.transport = Transport::none;
        headers_.outer.tags[0].tci ^= 1;
        verdict_.tag = 0;
    }
    std::optional<Drop> drop;
    for (const Receiver* receiver : verdict_.receivers) {
        if (!receiver->ready) {
            drop = Drop::queue_not_ready;
        } else if (!receiver->is_kernels || pacing_ != Pacing::on_demand) {
            const Hash hash = receiver->rss.hash(frame, headers_);
            deliveries_.push_back({receiver->queues[hash.value & (receiver->queues.size() - 1)],
                                   {frame, headers_, hash, verdict_.tag, receiver->sees_tunnels},
                                   receiver->is_kernels});
        }
    }
    return drop;
}

bool Port::has_room() {
    switch (pacing_) {
    case Pacing::immediate:
    case Pacing::timed:
        return !run().config.pauses || std::ranges::none_of(deliveries_, [](const Delivery& each) {
            return each.queue->starved(each.arrival);
        });
    case Pacing::lossless:
        return std::ranges::none_of(deliveries_, [&](const Delivery& delivery) {
            return delivery.queue->starved(delivery.arrival) ||
                   delivery.queue->state() == QueueState::error ||
                   (!window_suspended_ &&
                    delivery.queue->completions().backlog() >= replay_window());
        });
    case Pacing::on_demand:
        return std::ranges::any_of(deliveries_, [](const Delivery& delivery) {
            return delivery.queue->state() == QueueState::ready &&
                   !delivery.queue->starved(delivery.arrival);
        });
    }
    return true;
}

}  // namespace mlxq::sim
