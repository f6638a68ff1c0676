#include "firmware/adapter.h"

#include <utility>

#include "firmware/command_queue.h"

namespace mlxq::sim::firmware {
namespace {

// The big-endian words of the initialisation segment (the kernel's struct mlx5_init_seg).
enum Segment : uint16_t {
    firmware_version = 0x0,
    interface_version = 0x4,
    queue_high = 0x10,
    queue_low = 0x14,  // | address, 20 bits | | interface state, 3 bits | log slots | log size |
    command_doorbell = 0x18,
    initialising = 0x1fc,
    health_severity = 0x238,
    health_syndrome = 0x23c,
    clock_high = 0x1000,
    clock_low = 0x1004,
    health_counter = 0x1010,
};
enum InterfaceState : uint8_t { disabled = 1, reset_wanted = 7 };

constexpr uint32_t command_interface = 5;
constexpr uint32_t can_be_reset = 1U << 30;
constexpr uint32_t asks_for_reset = 1U << 31;
constexpr uint32_t internal_error = 1U << 16;
constexpr uint64_t first_uar = 0x4000;

constexpr unsigned batch = 256;

}  // namespace

Function::Function(unsigned port, Wire& wire, GuestMemory memory, SendMessage send)
    : config(port, std::move(send)),
      hca(port, wire, memory, [this](unsigned vector) { config.interrupt(vector); }) {}

uint32_t Function::read_segment(unsigned offset) {
    const Firmware& version = hca.card.firmware;
    switch (offset) {
    case firmware_version:
        return uint32_t{version.minor} << 16 | version.major;
    case interface_version:
        return command_interface << 16 | version.patch;
    case queue_high:
        return command_queue_ >> 32;
    case queue_low:
        return command_queue_ | interface_state_ << 8 | log_command_slots << 4 | log_command_size;
    case initialising:
        return can_be_reset;
    case health_severity:
        return failed_ ? asks_for_reset : 0;
    case health_syndrome:
        return failed_ ? internal_error : 0;
    case clock_high:
    case clock_low:
        hca.clock.catch_up();
        return be64toh(hca.clock_register) >> (offset == clock_high ? 32 : 0);
    case health_counter:
        return failed_ ? health_counter_ : ++health_counter_;
    default:
        return 0;
    }
}

void Function::write_segment(unsigned offset, uint32_t value) {
    if (offset == queue_high) {
        command_queue_ = uint64_t{value} << 32;
    } else if (offset == queue_low) {
        command_queue_ = (command_queue_ >> 32 << 32) | (value & ~uint32_t{0xfff});
        interface_state_ = value >> 8 & 7;
        if (interface_state_ == reset_wanted) {
            hca.clear(/*forgiven=*/true);
            run().faults.clear({.fault = Fault::fatal, .port = hca.port.index(), .text = {}});
            failed_ = false;
            interface_state_ = disabled;
        }
    } else if (offset == command_doorbell && !failed_) {
        run_commands(hca, command_queue_, value);
    }
}

uint64_t Function::read_bar(uint64_t offset, unsigned size) {
    if (size == sizeof(uint64_t)) {
        return read_bar(offset, 4) | read_bar(offset + 4, 4) << 32;
    }
    const uint32_t word = PciConfig::msix_table.overlaps({offset, 1})
                              ? config.read_msix(offset - PciConfig::msix_table.start)
                              : __builtin_bswap32(read_segment(offset & ~uint64_t{3}));
    return word >> offset % 4 * 8 & ((uint64_t{1} << size * 8) - 1);
}

void Function::write_bar(uint64_t offset, unsigned size, uint64_t value) {
    if (offset >= first_uar) {
        if (!failed_) {
            const uint64_t written = htole64(value);
            hca.write_uar(offset / uar_size, offset % uar_size, bytes_of(written).first(size));
        }
    } else if (PciConfig::msix_table.overlaps({offset, 1})) {
        config.write_msix(offset - PciConfig::msix_table.start, value);
    } else {
        write_segment(offset, __builtin_bswap32(value));
    }
}

Adapter::Adapter(const std::string& directory, std::span<uint8_t> ram, const SendMessage& send)
    : wire_(make_wire(run().config.wire, directory)) {
    for (unsigned port = 0; port < run().config.ports; ++port) {
        functions_.emplace_back(port, *wire_, GuestMemory(ram), send);
    }
}

void Adapter::start_faults() {
    if (!std::exchange(faults_started_, true)) {
        run().faults.prolong((std::chrono::steady_clock::now() - made_) /
                             std::chrono::milliseconds(1));
    }
}

unsigned Adapter::work() {
    std::vector<Hca*> working;
    if (faults_started_) {
        run().faults.advance();
    }
    for (Function& function : functions_) {
        if (faults_started_ && run().faults.active(Fault::fatal, function.hca.port.index())) {
            function.fail();
        }
        if (!function.has_failed()) {
            working.push_back(&function.hca);
        }
    }
    const unsigned budget = std::max(batch, run().config.compress);
    unsigned frames = 0;
    bool sends_left = false;
    for (Hca* hca : working) {
        frames += hca->send(budget);
        sends_left |= wire_->pacing() == Pacing::lossless && hca->sending();
    }
    wire_->flush();
    // A replay must not outrun the sends, or a forwarding program would have to drop.
    for (Hca* hca : working) {
        if (!sends_left || wire_->pacing_of(hca->port.index()) != Pacing::lossless) {
            frames += hca->port.receive(budget);
        }
        hca->finish();
    }
    return frames;
}

}  // namespace mlxq::sim::firmware
