// A connection's share of what all have in common: the receive queues, and the fast set.
#include "connection.h"

namespace mlxq::msg {
namespace {

using namespace std::chrono_literals;

// A peer that sends `busy_records` within `busy_time` may join the fast set. After `idle_time`
// without doing so, it may lose its place to another.
constexpr unsigned busy_records = 32;
constexpr Duration busy_time = 100ms;
constexpr Duration idle_time = 1s;

}  // namespace

// All peers share the control lane's receive queue, so that incast cannot overflow it. A newcomer
// gets only what is left until the others' shares have shrunk. Shared memory needs no shares,
// because a full ring refuses a frame and does not lose it.
void Connection::grant_control_credits() {
    unsigned credits = slot_ != 0 ? control_span : ordinary_credits;
    if (is_wired_) {
        const Core::Shares& shares = core_.shares;
        core_.control_credits -= ordinary_credits_;
        const unsigned left = shares.pool - std::min(shares.pool, core_.control_credits);
        ordinary_credits_ = std::clamp(left, 1U, shares.ordinary);
        core_.control_credits += ordinary_credits_;
        credits = ordinary_credits_ + (slot_ != 0 ? shares.fast : 0);
    }
    owes_report_ |= credits < control_credits_;
    control_credits_ = credits;
}

// The peers that are cleared to send share the bulk receive queue, so that incast cannot overflow
// it. A newcomer gets only what is left until the others' shares have shrunk.
void Connection::grant_bulk_credits(bool is_cleared) {
    const unsigned held = std::exchange(bulk_credits_, 0);
    core_.bulk_credits -= held;
    if (is_cleared) {
        const unsigned capacity = core_.wire.capacity();
        const unsigned left = capacity - std::min(capacity, core_.bulk_credits);
        bulk_credits_ = std::clamp(std::min(capacity / core_.bulk_senders, left), 1U, bulk_span);
        core_.bulk_credits += bulk_credits_;
        owes_report_ |= bulk_credits_ < held;
    }
}

// Out-of-order frames are kept in shared fragments, or in reserved ones for a member of the fast
// set. So a peer joins or leaves the set only while it has no such frames.
void Connection::weigh_promotion() {
    if (++recent_records_ < busy_records || arrived_[control_lane].has_gaps()) {
        return;
    }
    recent_records_ = 0;
    if (core_.now - std::exchange(recent_since_, core_.now) > busy_time || slot_ != 0) {
        return;
    }
    auto place = std::ranges::find(core_.fast_set, nullptr);
    if (place == core_.fast_set.end()) {
        place = std::ranges::find_if(core_.fast_set, [&](const Connection* member) {
            return core_.now - member->recent_since_ > idle_time &&
                   !member->arrived_[control_lane].has_gaps();
        });
        if (place == core_.fast_set.end()) {
            ++core_.counters.promotions_refused;
            return;
        }
        (*place)->demote();
    }
    std::ranges::generate(early_, [&] { return core_.fragments.take(); });
    *place = this;
    slot_ = place - core_.fast_set.begin() + 1;
    core_.share_credits();
    owes_report_ = true;
    ++core_.counters.promotions;
}

// If this report is lost, the peer's next short frame is dropped. Its retransmission has a full
// header, and the answer to that tells the peer that it has left the fast set.
void Connection::demote() {
    early_ = {};
    slot_ = 0;
    grant_control_credits();
    report();
    ++core_.counters.demotions;
}

}  // namespace mlxq::msg
