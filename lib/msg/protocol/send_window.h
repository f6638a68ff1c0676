// The frames of one lane that are not yet acknowledged, and which of them to send again.
//
// As in RACK (RFC 8985), a frame is lost once enough that were sent after it have arrived. Silence
// proves nothing, because the peer may only be computing: it costs one probe, and no back-off.
#pragma once

#include <vector>

#include "congestion.h"
#include "counters.h"
#include "frame.h"
#include "round_trip.h"

namespace mlxq::msg {

template <typename Item, uint32_t span>
class SendWindow {
public:
    SendWindow(RoundTrip& round_trip, Counters& counters)
        : round_trip_(round_trip), counters_(counters) {}

    uint32_t size() const { return next_ - oldest_; }
    uint32_t next() const { return next_; }
    bool awaits(uint32_t sequence) const { return sequence - oldest_ < size(); }
    bool has_room() const { return size() < credits_ && flying_ + due_ < congestion_.window(); }
    unsigned probes() const { return probes_; }

    Item& push() {
        slots_.resize(span);
        Slot& slot = at(next_++);
        slot.state = State::due;
        slot.attempts = 0;
        slot.was_lost = false;
        ++due_;
        return slot.item;
    }

    // Calls send(sequence, item, attempt, is_urgent) for what is due. False if it refused one.
    bool transmit(Time now, const auto& send) {
        for (; due_ > 0 && (flying_ < congestion_.window() || is_probing_); ++first_due_) {
            Slot& slot = at(first_due_);
            if (slot.state != State::due) {
                continue;
            }
            if (!send(first_due_, slot.item, slot.attempts, is_urgent(first_due_))) {
                return false;
            }
            counters_.retransmissions += slot.attempts > 0 ? 1 : 0;
            slot.first_sent = slot.attempts == 0 ? now : slot.first_sent;
            slot.attempts = slot.attempts == UINT8_MAX ? 2 : slot.attempts + 1;
            slot.sent = last_sent_ = now;
            slot.order = ++orders_;
            move(slot, State::flying);
            is_probing_ = false;
        }
        return true;
    }

    // Whether an acknowledgement is plausible: it cannot cover a frame that was never sent.
    bool could_await(uint32_t awaited) const { return !before(next_, awaited); }

    // A report is read before the acknowledgement in its header.
    void read(Time now, uint32_t awaited, const Report& report) {
        if (report.has_latest != 0 && awaits(report.latest)) {
            const Slot& slot = at(report.latest);
            if (report.latest_attempt + 1 == slot.attempts) {
                newest_arrived_ = std::max(newest_arrived_, slot.order);
                sample(now - slot.sent);
            } else if (report.latest_attempt == 0 && slot.attempts > 1) {
                sample(now - slot.first_sent);
                // The first transmission was only late, so the network reorders more than was
                // assumed.
                overtakers_ = std::min(slot.was_lost ? 2 * overtakers_ : overtakers_, span / 4);
            }
        }
        if (report.arrived != Report().arrived) {
            for (uint32_t sequence = oldest_; sequence != next_; ++sequence) {
                if (sequence - awaited < span && report.has(sequence)) {
                    arrive(at(sequence));
                }
            }
        }
    }

    // `retire` is called for each item that leaves the window. Credits of 0 mean no change.
    void acknowledge(Time now, uint32_t awaited, uint32_t credits, bool is_report,
                     const auto& retire) {
        if (before(awaited, oldest_)) {
            return;
        }
        credits_ = credits != 0 ? std::min(credits, span) : credits_;
        if (awaited != oldest_) {
            const Slot& last = at(awaited - 1);
            if (!is_report && probes_ == 0 && last.is_flying_once()) {
                sample(now - last.sent);
            }
            for (; oldest_ != awaited; ++oldest_) {
                arrive(at(oldest_));
                retire(at(oldest_).item);
            }
            first_due_ = before(first_due_, oldest_) ? oldest_ : first_due_;
            probes_ = stalls_ = 0;
        }
        find_losses(now);
    }

    Time deadline() const {
        const bool needs_timer = size() > due_ && !is_probing_;
        return std::min(
            loss_deadline_,
            needs_timer ? last_sent_ + round_trip_.timeout(failures_, crowding()) : never);
    }

    void expire(Time now) {
        if (now >= loss_deadline_) {
            find_losses(now);
        } else if (now >= deadline()) {
            ++counters_.timeouts;
            ++probes_;
            ++failures_;
            is_probing_ = true;
            make_due(oldest_);
        }
    }

    // How many calls in a row have found the same frame unacknowledged.
    unsigned count_stall() { return stalls_ = size() > 0 ? stalls_ + 1 : 0; }

private:
    enum class State : uint8_t { due, flying, arrived };

    struct Slot {
        Item item;
        Time first_sent;
        Time sent;
        uint64_t order;  // Its place among all transmissions, repeats included.
        State state;
        uint8_t attempts;
        bool was_lost;

        bool is_flying_once() const { return state == State::flying && attempts == 1; }
    };

    Slot& at(uint32_t sequence) { return slots_[sequence % span]; }

    // Once half the window is used, the sender cannot wait for a delayed acknowledgement. A long
    // transfer keeps it so, and asks with only some of its frames.
    bool is_urgent(uint32_t sequence) const {
        constexpr uint32_t spacing = 16;
        const uint32_t window = std::min(credits_, congestion_.window());
        return 2 * size() >= window &&
               (span == control_span || window <= 2 * spacing || sequence % spacing == 0);
    }

    // Fewer credits than `uncrowded` mean that the receiver has a crowd of senders. The bulk lane's
    // first probe does not wait for that reason, since it often follows a real loss.
    unsigned crowding() const {
        constexpr uint32_t uncrowded = span == control_span ? ordinary_credits : bulk_span / 4;
        const bool is_exempt = span == bulk_span && probes_ == 0;
        return is_exempt ? 1 : std::max(uncrowded / std::max(credits_, 1U), 1U);
    }

    void move(Slot& slot, State state) {
        due_ += int{state == State::due} - int{slot.state == State::due};
        flying_ += int{state == State::flying} - int{slot.state == State::flying};
        // A probe may be acknowledged while it waits for a busy wire.
        is_probing_ = is_probing_ && due_ > 0;
        slot.state = state;
    }

    // The time-out stays backed off until there is a new measurement. If it were too short, there
    // might never be one.
    void sample(Duration trip) {
        round_trip_.sample(trip);
        failures_ = 0;
    }

    void make_due(uint32_t sequence) {
        move(at(sequence), State::due);
        first_due_ = before(sequence, first_due_) ? sequence : first_due_;
    }

    void arrive(Slot& slot) {
        // For a frame that was sent twice, only a report can say which transmission arrived.
        if (slot.is_flying_once()) {
            newest_arrived_ = std::max(newest_arrived_, slot.order);
        }
        if (slot.state != State::arrived) {
            congestion_.on_arrival();
            move(slot, State::arrived);
        }
    }

    void find_losses(Time now) {
        loss_deadline_ = never;
        for (uint32_t sequence = oldest_; sequence != next_; ++sequence) {
            Slot& slot = at(sequence);
            if (slot.is_flying_once() && slot.order > newest_arrived_) {
                break;  // All that follow were sent later still.
            }
            if (slot.state != State::flying || slot.order >= newest_arrived_) {
                continue;
            }
            const Time too_late = slot.sent + round_trip_.lateness();
            if (newest_arrived_ - slot.order >= overtakers_ || now >= too_late) {
                slot.was_lost = true;
                make_due(sequence);
                counters_.backoffs += congestion_.on_loss(slot.order, orders_) ? 1 : 0;
            } else {
                loss_deadline_ = std::min(loss_deadline_, too_late);
            }
        }
    }

    RoundTrip& round_trip_;
    Counters& counters_;
    Congestion congestion_{span};
    std::vector<Slot> slots_;
    uint32_t oldest_ = first_sequence;
    uint32_t next_ = first_sequence;
    uint32_t first_due_ = first_sequence;  // None before this is due.
    uint32_t credits_ = 0;
    uint32_t due_ = 0;
    uint32_t flying_ = 0;
    uint32_t overtakers_ = 3;  // A frame is lost once this many later ones have arrived.
    uint64_t orders_ = 0;
    uint64_t newest_arrived_ = 0;
    Time last_sent_;
    Time loss_deadline_ = never;
    unsigned probes_ = 0;
    unsigned failures_ = 0;
    unsigned stalls_ = 0;
    bool is_probing_ = false;
};

}  // namespace mlxq::msg
