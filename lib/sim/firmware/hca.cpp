#include "firmware/hca.h"

#include <cstdio>
#include <utility>

#include "shapes.h"

namespace mlxq::sim::firmware {
namespace {

constexpr unsigned most_refusals_printed = 10;

// The registers of a UAR. Each of the four BlueFlame registers has two halves, used in turn. A send
// doorbell is the first eight bytes of a WQE. BlueFlame writes all of the WQE, but the card may
// always read it from the ring instead, and the model does.
constexpr unsigned arm_cq_register = 0x20;
constexpr unsigned arm_eq_register = 0x40;
constexpr unsigned update_eq_register = 0x48;
constexpr unsigned blueflame_start = 0x800;
constexpr unsigned blueflame_half = 0x100;

const Handler* handler_for(uint16_t opcode) {
    for (const auto handlers :
         {device_commands(), queue_commands(), rss_commands(), flow_commands(), port_commands()}) {
        if (const auto found = std::ranges::find(handlers, opcode, &Handler::opcode);
            found != handlers.end()) {
            return &*found;
        }
    }
    return nullptr;
}

// The commands up to 0x1ff bring the function up, and ACCESS_REG serves from the start.
Hca::Stage stage_needed_by(uint16_t opcode) {
    constexpr uint16_t enable_hca = 0x104;
    constexpr uint16_t access_reg = 0x805;
    if (opcode == enable_hca) {
        return Hca::Stage::disabled;
    }
    return opcode < 0x200 || opcode == access_reg ? Hca::Stage::enabled : Hca::Stage::initialised;
}

void ring_send_doorbell(const Hca& hca, uint32_t uar, Bytes written) {
    const uint32_t number = written.size() == sizeof(uint64_t) ? load_be32(&written[4]) >> 8 : 0;
    const Sq* sq = hca.sqs.find(number);
    // To unbind the device, the kernel resets and destroys the queues of a program that still
    // rings.
    if (sq != nullptr ? sq->has_been_ready && sq->commanded == QueueState::reset
                      : hca.sqs.was_destroyed(number)) {
        return;
    }
    if (sq == nullptr || sq->uar != uar) {
        violation("doorbell_value", "a doorbell names queue {:#x}, which does not use UAR {:#x}",
                  number, uar);
        return;
    }
    sq->queue->wake_exactly(load<uint64_t>(written.data()));
}

void arm_cq(const Hca& hca, uint32_t uar, Bytes written) {
    const uint32_t number = written.size() == sizeof(uint64_t) ? load_be32(&written[4]) : 0;
    const Cq* cq = hca.cqs.find(number);
    if (hca.cqs.was_destroyed(number)) {
        return;
    }
    if (cq == nullptr || cq->uar != uar) {
        violation("doorbell_value", "a doorbell names CQ {:#x}, which does not use UAR {:#x}",
                  number, uar);
        return;
    }
    cq->queue->arm(load_be32(written.data()));
}

}  // namespace

Hca::Hca(unsigned index, Wire& wire, GuestMemory memory, std::function<void(unsigned)> interrupt)
    : card(run().card_as_staged(index)),
      memory(memory),
      interrupt(std::move(interrupt)),
      port(index, wire, flows) {}

void Hca::execute(Command& command) {
    run().commands.add();
    const Handler* handler = handler_for(command.opcode());
    const std::string name =
        handler != nullptr ? handler->name : fmt::format("opcode {:#x}", command.opcode());
    try {
        refuse_unless(handler != nullptr, Status::bad_opcode, "the model has no such command");
        refuse_unless(stage >= stage_needed_by(command.opcode()), Status::bad_system_state,
                      "the function is not ready for it");
        owner_of(command);
        handler->run(*this, command);
        record_shape("firmware " + name);
    } catch (const Refusal& refusal) {
        static unsigned printed = 0;
        command.set({0x0, 8}, static_cast<uint8_t>(refusal.status));
        record_shape("firmware refused " + name);
        if (printed++ < most_refusals_printed) {
            std::fprintf(stderr, "mlxq sim: the firmware refused %s: %s\n", name.c_str(),
                         refusal.reason.c_str());
        }
    }
}

std::shared_ptr<void> Hca::owner_of(const Command& command) const {
    constexpr uint16_t shared_by_all = 0xffff;
    return command.uid() == 0 || command.uid() == shared_by_all ? nullptr
                                                                : contexts.at(command.uid());
}

void Hca::clear(bool forgiven) {
    flows.clear(forgiven);
    const auto clear_all = [&](auto&... tables) { (tables.clear(forgiven), ...); };
    clear_all(idle, tirs, rqts, sqs, rqs, tises, cqs, q_counters, umems, mkeys, domains, pds, eqs,
              uars, contexts);
    stage = Stage::disabled;
}

void Hca::write_uar(uint32_t uar, unsigned offset, Bytes written) {
    if (offset >= blueflame_start) {
        if (offset % blueflame_half == 0) {
            ring_send_doorbell(*this, uar, written);
        }
    } else if (offset == arm_cq_register) {
        arm_cq(*this, uar, written);
    } else if (offset == arm_eq_register || offset == update_eq_register) {
        // The word is | EQ number, 8 bits | consumer index |.
        if (EventQueue* eq = eqs.find(written[0]); eq != nullptr && written.size() >= 4) {
            eq->ring_doorbell(load_be32(written.data()), offset == arm_eq_register);
        }
    }
}

EventQueue* Hca::queue_for(Eqe::Type type) const {
    EventQueue* found = nullptr;
    eqs.for_each([&](EventQueue& eq) { found = eq.subscribes_to(type) ? &eq : found; });
    return found;
}

unsigned Hca::send(unsigned budget) {
    clock.catch_up();
    unsigned frames = 0;
    sqs.for_each([&](Sq& sq) { frames += sq.queue->service(budget); });
    return frames;
}

bool Hca::sending() const {
    bool any = false;
    sqs.for_each([&](const Sq& sq) { any |= sq.queue->awake(); });
    return any;
}

void Hca::finish() {
    rqs.for_each([](Rq& rq) { rq.queue->finish(); });
    cqs.for_each([](Cq& cq) { cq.queue->finish(); });
    const bool up = run().link_up(port.index());
    if (EventQueue* eq = queue_for(Eqe::Type::port_change);
        std::exchange(announced_link, up) != up && eq != nullptr) {
        eq->post(Eqe::link(up));
    }
}

}  // namespace mlxq::sim::firmware
