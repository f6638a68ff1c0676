#pragma once

#include <functional>

#include "bit_field.h"
#include "card/memory.h"

namespace mlxq::sim::firmware {

// An event, in the layout of the kernel's struct mlx5_eqe:
//
//    1  type
//    3  subtype
//   32  details, which depend on the type
//   63  bit 0: owner, which flips each lap
struct Eqe {
    enum class Type : uint8_t { completion = 0x0, port_change = 0x9, command = 0xa };

    static Eqe completion(uint32_t cq_number) { return {Type::completion, {0x1c0, 32}, cq_number}; }
    static Eqe commands_done(uint32_t slots) { return {Type::command, {0x100, 32}, slots}; }
    static Eqe link(bool up) { return {Type::port_change, {0x140, 4}, 1, up ? active : down}; }

    static constexpr size_t size = 64;
    static constexpr uint8_t down = 1;
    static constexpr uint8_t active = 4;

    Type type;
    BitField field;  // Each of these events has one detail.
    uint32_t detail;
    uint8_t subtype = 0;
};

// An EQ interrupts once for each time that it is armed, as soon as it holds an unread event.
class EventQueue {
public:
    EventQueue(Ring ring, uint64_t types, std::function<void()> interrupt)
        : ring_(std::move(ring)), types_(types), interrupt_(std::move(interrupt)) {}

    // Completion events are not subscribed to: each CQ names its EQ.
    bool subscribes_to(Eqe::Type type) const {
        return (types_ >> static_cast<unsigned>(type) & 1) != 0;
    }

    void post(const Eqe& event) {
        uint8_t* entry = ring_.entry(produced_);
        std::memset(entry, 0, Eqe::size - 1);
        entry[1] = static_cast<uint8_t>(event.type);
        entry[3] = event.subtype;
        event.field.set(entry, event.detail);
        __atomic_store_n(entry + Eqe::size - 1, (produced_ & ring_.count()) != 0 ? 1 : 0,
                         __ATOMIC_RELEASE);
        ++produced_;
        interrupt_if_due();
    }

    void ring_doorbell(uint32_t consumer_index, bool arms) {
        consumed_ = consumer_index;
        armed_ |= arms;
        interrupt_if_due();
    }

    std::shared_ptr<void> uar;
    uint32_t uar_number = 0;

private:
    static constexpr uint32_t index_mask = 0xffffff;

    void interrupt_if_due() {
        if (armed_ && ((produced_ ^ consumed_) & index_mask) != 0) {
            armed_ = false;
            interrupt_();
        }
    }

    Ring ring_;
    uint64_t types_;
    std::function<void()> interrupt_;
    uint32_t produced_ = 0;
    uint32_t consumed_ = 0;
    bool armed_ = false;
};

}  // namespace mlxq::sim::firmware
