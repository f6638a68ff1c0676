// The commands for the port: its vport, its registers and its counters.
#include <net/if.h>

#include "card/module.h"
#include "firmware/hca.h"
#include "kernel/sysfs.h"

namespace mlxq::sim::firmware {
namespace {

using enum Status;

// The port's MTU counts the Ethernet header, a VLAN tag and the CRC.
constexpr unsigned mtu_overhead = ethernet_header_size + vlan_tag_size + crc_size;
constexpr unsigned data = 0x80;  // Where an answer, or a register's content, starts.

const PortCounters& counters_of(const Hca& hca) {
    return run().ports[hca.port.index()];
}

void query_vport_state(Hca& hca, Command& command) {
    command.set({0x78, 4}, 1);
    command.set({0x7c, 4}, run().link_up(hca.port.index()) ? 1 : 0);
}

void query_vport_context(Hca& hca, Command& command) {
    const uint64_t guid = node_guid(hca.port.index());
    command.set({data + 0x5, 3}, static_cast<unsigned>(hca.card.min_inline()));
    command.set({data + 0x130, 16}, hca.interface().mtu + mtu_overhead);
    for (const unsigned system_port_and_node : {0x140, 0x180, 0x1c0}) {
        command.set({data + system_port_and_node, 64}, guid);
    }
    command.copy(data + 0x7b0, hca.interface().mac);
}

// The RDMA core wants a partition key even of an Ethernet port.
void query_partition_key(Hca& /*hca*/, Command& command) {
    command.set({data + 0x10, 16}, 0xffff);
}

// Each kind of address has a pair of packets and bytes for receiving, and then one for sending.
void query_vport_counters(Hca& hca, Command& command) {
    unsigned at = 0x380;
    for (const Cast cast : {Cast::broadcast, Cast::unicast, Cast::multicast}) {
        for (const Traffic* traffic : {&counters_of(hca).in, &counters_of(hca).out}) {
            command.set({at, 64}, traffic->frames[cast].value());
            command.set({at + 0x40, 64}, traffic->bytes[cast].value());
            at += 0x80;
        }
    }
}

void query_q_counter(Hca& hca, Command& command) {
    Counter& counter = *hca.q_counters.at(command.get({0xf8, 8}))->out_of_buffer;
    command.set({0x180, 32}, counter.value());
    if (command.has({0xc0, 1})) {
        counter.add(-static_cast<int64_t>(counter.value()));
    }
}

void access_mtu(Hca& hca, Command& command, bool writes) {
    constexpr BitField max{data + 0x20, 16};
    constexpr BitField wanted{data + 0x40, 16};
    constexpr BitField in_use{data + 0x60, 16};
    if (writes) {
        const unsigned mtu = command.get(wanted) - mtu_overhead;
        refuse_unless(mtu <= hca.card.max_mtu(), bad_parameter, "the MTU is out of range");
        hca.interface().mtu = mtu;
    }
    command.set(max, hca.card.max_mtu() + mtu_overhead);
    command.set(wanted, hca.interface().mtu + mtu_overhead);
    command.set(in_use, hca.interface().mtu + mtu_overhead);
}

void access_speed(Hca& hca, Command& command, bool writes) {
    constexpr uint32_t cr4_100g = 1U << 20;
    // The slower modes are KX at 1 Gb/s, KR at 10, CR at 25, CR4 at 40 and CR2 at 50.
    constexpr uint32_t modes = cr4_100g | 1U << 1 | 1U << 4 | 1U << 27 | 1U << 6 | 1U << 30;
    constexpr BitField supported{data + 0x60, 32};
    constexpr BitField wanted{data + 0xc0, 32};
    constexpr BitField in_use{data + 0x120, 32};
    require_modelled(!writes || (command.get(wanted) & cr4_100g) != 0, "speed but 100 Gb/s");
    command.set(supported, modes);
    command.set(wanted, modes);
    command.set(in_use, run().link_up(hca.port.index()) ? cr4_100g : 0);
}

void access_state(Hca& hca, Command& command, bool writes) {
    enum State : uint8_t { up = 1, down = 2 };
    constexpr BitField wanted{data + 0x14, 4};
    constexpr BitField in_use{data + 0x1c, 4};
    std::atomic<unsigned>& flags = hca.interface().flags;
    if (writes) {
        flags = command.get(wanted) == up ? flags | IFF_UP : flags & ~IFF_UP;
    }
    command.set(wanted, (flags & IFF_UP) != 0 ? up : down);
    command.set(in_use, run().link_up(hca.port.index()) ? up : down);
}

// The model sends no pause frames, and has no priorities, so only the setting is kept.
void access_pause(Hca& hca, Command& command, bool writes) {
    constexpr BitField tx{data + 0x40, 1};
    constexpr BitField rx{data + 0x60, 1};
    Interface& interface = hca.interface();
    if (writes && !command.has({data + 0x42, 1})) {
        interface.tx_pause = command.has(tx);
        interface.rx_pause = command.has(rx);
    }
    command.set(tx, interface.tx_pause ? 1 : 0);
    command.set(rx, interface.rx_pause ? 1 : 0);
}

// Only the IEEE 802.3 group counts anything here.
void access_counters(Hca& hca, Command& command, bool /*writes*/) {
    if (command.has({data + 0x1a, 6})) {
        return;
    }
    const PortCounters& port = counters_of(hca);
    const auto set = [&](unsigned offset, uint64_t value) {
        command.set({data + 0x40 + offset, 64}, value);
    };
    const auto octets = [](const Traffic& traffic) {
        return traffic.bytes.total() + crc_size * traffic.frames.total();
    };
    set(0x0, port.out.frames.total());
    set(0x40, port.in.frames.total());
    set(0x100, octets(port.out));
    set(0x140, octets(port.in));
    set(0x180, port.out.frames[Cast::multicast].value());
    set(0x1c0, port.out.frames[Cast::broadcast].value());
    set(0x200, port.in.frames[Cast::multicast].value());
    set(0x240, port.in.frames[Cast::broadcast].value());
    set(0x300, port.drops[Drop::over_mtu].value());
}

// Each upper page of a QSFP module's EEPROM appears in turn at its addresses from 128.
void access_module(Hca& hca, Command& command, bool writes) {
    constexpr size_t half = 128;
    const ModuleEeprom eeprom = module_eeprom(hca.card, hca.port.index());
    const size_t page = command.get({data + 0x28, 8});
    const size_t address = command.get({data + 0x30, 16});
    const size_t size = command.get({data + 0x50, 16});
    const size_t start = address + (address < half ? 0 : page * half);
    refuse_unless(!writes && start + size <= eeprom.size(), bad_parameter,
                  "the module has no such bytes to read");
    command.copy(data + 0x80, Bytes(eeprom).subspan(start, size));
}

void access_nothing(Hca& /*hca*/, Command& /*command*/, bool /*writes*/) {}

struct Register {
    uint16_t number;
    void (*access)(Hca& hca, Command& command, bool writes);
};

constexpr auto registers = std::to_array<Register>({
    {0x5002, access_nothing},   // PMLP: the port has module 0.
    {0x5003, access_mtu},       // PMTU
    {0x5004, access_speed},     // PTYS
    {0x5006, access_state},     // PAOS
    {0x5007, access_pause},     // PFCC
    {0x5008, access_counters},  // PPCNT
    {0x6001, access_nothing},   // NODE_DESC
    {0x7004, access_nothing},   // HOST_ENDIANNESS
    {0x9014, access_module},    // MCIA
});

void access_register(Hca& hca, Command& command) {
    const uint16_t number = command.get({0x50, 16});
    const auto* found = std::ranges::find(registers, number, &Register::number);
    refuse_unless(found != registers.end(), bad_parameter, "the model has no register {:#x}",
                  number);
    found->access(hca, command, /*writes=*/command.op_mod() == 0);
}

// The parser knows only VXLAN's own port.
void name_vxlan_port(Hca& /*hca*/, Command& command) {
    require_modelled(command.get({0x70, 16}) == 4789, "other VXLAN port than 4789");
}

constexpr auto handlers = std::to_array<Handler>({
    {0x750, "QUERY_VPORT_STATE", query_vport_state},
    {0x754, "QUERY_NIC_VPORT_CONTEXT", query_vport_context},
    // A PF with no embedded switch gets every frame, whatever addresses its vport lists.
    {0x755, "MODIFY_NIC_VPORT_CONTEXT", accept},
    {0x765, "QUERY_HCA_VPORT_PKEY", query_partition_key},
    {0x770, "QUERY_VPORT_COUNTER", query_vport_counters},
    {0x771, "ALLOC_Q_COUNTER", allocate<&Hca::q_counters>},
    {0x772, "DEALLOC_Q_COUNTER", destroy<&Hca::q_counters>},
    {0x773, "QUERY_Q_COUNTER", query_q_counter},
    {0x805, "ACCESS_REG", access_register},
    {0x827, "ADD_VXLAN_UDP_DPORT", name_vxlan_port},
    {0x828, "DELETE_VXLAN_UDP_DPORT", name_vxlan_port},
});

}  // namespace

std::span<const Handler> port_commands() {
    return handlers;
}

}  // namespace mlxq::sim::firmware
