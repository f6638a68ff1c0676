// The firmware of one ConnectX-5 function, which the field calls an HCA. The commands that work on
// it are in the files named *_commands.cpp.
#pragma once

#include "firmware/flow_tables.h"
#include "firmware/guest_memory.h"

namespace mlxq::sim::firmware {

constexpr size_t bar_size = 32U << 20;
constexpr size_t uar_size = 4096;  // A UAR is a page of the BAR, which holds doorbell registers.
constexpr unsigned interrupt_vectors = 64;

// The limits that the capabilities state and the commands enforce, as powers of two.
namespace log_max {
constexpr unsigned objects = 18;
constexpr unsigned wq_size = 15;
constexpr unsigned cq_size = 22;
constexpr unsigned rq_stride = 9;
constexpr unsigned rqt_size = 11;
constexpr unsigned flow_table_size = 24;
}  // namespace log_max

struct Hca {
    enum class Stage : uint8_t { disabled, enabled, initialised };

    Hca(unsigned index, Wire& wire, GuestMemory memory, std::function<void(unsigned)> interrupt);

    // Runs a command. If it is refused, its output says so.
    void execute(Command& command);
    // Destroys all objects, as when the driver leaves or the card is reset.
    void clear(bool forgiven);

    // A write of up to eight bytes to a UAR, as it would lie in memory.
    void write_uar(uint32_t uar, unsigned offset, Bytes written);
    // Null if no EQ subscribes to it.
    EventQueue* queue_for(Eqe::Type type) const;

    // A round of work is: send, then the port receives, then finish.
    unsigned send(unsigned budget);
    bool sending() const;
    void finish();

    // The DevX context that gives the command, or null for the kernel.
    std::shared_ptr<void> owner_of(const Command& command) const;
    // Registers an object as made by this command, and returns its number.
    template <typename T>
    uint32_t add(ObjectTable<T>& table, const Command& command, T object = {}) {
        return table.add(std::make_shared<T>(std::move(object)), owner_of(command));
    }

    Interface& interface() const { return run().interfaces[port.index()]; }
    bool offers_devx() const { return !run().faults.active(Fault::no_devx, port.index()); }

    CardType card;  // Faults change it only when the driver enables the function.
    const GuestMemory memory;
    const std::function<void(unsigned vector)> interrupt;
    Stage stage = Stage::disabled;
    uint64_t clock_register = 0;
    Clock clock{card.clock_khz(), &clock_register};
    Chance chance{false, 0};
    FlowTables flows;
    Port port;
    bool announced_link = false;

    // Each kind's numbers start elsewhere, so that a number of the wrong kind is usually refused.
    static constexpr uint32_t limit = 1U << log_max::objects;
    ObjectTable<Plain> contexts{"DevX context", Object::context, 0x1, 0xffff};
    ObjectTable<Plain> uars{"UAR", Object::uar, 0x10, bar_size / uar_size};
    ObjectTable<EventQueue> eqs{"EQ", Object::eq, 0x8, 0x100};
    ObjectTable<ProtectionDomain> pds{"PD", Object::pd, 0x100, limit};
    ObjectTable<Plain> domains{"transport domain", Object::transport_domain, 0x200, limit};
    ObjectTable<Mkey> mkeys{"mkey", Object::mr, 0x300, limit};
    ObjectTable<Umem> umems{"umem", Object::umem, 0x380, limit};
    ObjectTable<QCounter> q_counters{"Q counter", Object::counter, 0x1, 0x100};
    ObjectTable<Cq> cqs{"CQ", Object::cq, 0x400, limit};
    ObjectTable<Rq> rqs{"RQ", Object::wq, 0xc00000, 0xc00000 + limit};
    ObjectTable<Sq> sqs{"SQ", Object::sq, 0x1100, limit};
    ObjectTable<Rqt> rqts{"RQT", Object::table, 0x500, limit};
    ObjectTable<Tir> tirs{"TIR", Object::tir, 0x600, limit};
    ObjectTable<Tis> tises{"TIS", Object::tis, 0x700, limit};
    // mlx5_ib makes a few RDMA objects for itself, which raw packet verbs never use.
    ObjectTable<Plain> idle{"RDMA object", Object::qp, 0x20, 0x100};
};

struct Handler {
    uint16_t opcode;
    const char* name;
    void (*run)(Hca& hca, Command& command);
};

std::span<const Handler> device_commands();
std::span<const Handler> queue_commands();
std::span<const Handler> rss_commands();
std::span<const Handler> flow_commands();
std::span<const Handler> port_commands();

void query_capabilities(Hca& hca, Command& command);

// The handlers of the commands that need no more than an object's number.
template <auto table>
void allocate(Hca& hca, Command& command) {
    command.set(object_number, hca.add(hca.*table, command));
}

template <auto table>
void destroy(Hca& hca, Command& command) {
    (hca.*table).remove(command.get(object_number));
}

// For a setting that changes nothing in the model.
inline void accept(Hca& /*hca*/, Command& /*command*/) {}

}  // namespace mlxq::sim::firmware
