#pragma once

#include <functional>

#include "firmware/hca.h"

namespace mlxq::sim::firmware {

// Writes `data` to a bus address, which is how MSI-X interrupts.
using SendMessage = std::function<void(uint64_t address, uint32_t data)>;

// What any PCI function has: its configuration space, and its MSI-X table in BAR 0. Values are
// little-endian.
class PciConfig {
public:
    static constexpr Range msix_table{0x2000, interrupt_vectors * 16};

    PciConfig(unsigned port, SendMessage send);

    uint32_t read(unsigned offset, unsigned size) const;
    void write(unsigned offset, unsigned size, uint32_t value);

    uint32_t read_msix(unsigned offset) const { return table_[offset / 16][offset % 16 / 4]; }
    void write_msix(unsigned offset, uint32_t value);
    // A masked vector is sent once it is unmasked.
    void interrupt(unsigned vector);

private:
    void define(unsigned offset, unsigned size, uint32_t value, uint32_t writable = 0);
    void send_pending();

    SendMessage send_;
    std::array<uint8_t, 256> space_{};
    std::array<uint8_t, 256> writable_{};
    // Each entry is | address, low | address, high | data | bit 0: masked |.
    std::array<std::array<uint32_t, 4>, interrupt_vectors> table_{};
    uint64_t pending_ = 0;
};

}  // namespace mlxq::sim::firmware
