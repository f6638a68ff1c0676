#include "firmware/pci_config.h"

#include <linux/pci_regs.h>

namespace mlxq::sim::firmware {
namespace {

constexpr uint16_t mellanox = 0x15b3;
constexpr uint32_t ethernet_class = 0x020000;
constexpr unsigned express = 0x60;  // The offsets of the three capabilities.
constexpr unsigned msix = 0x9c;
constexpr unsigned gateway = 0xc0;
constexpr unsigned msix_pending_bits = 0x3000;
constexpr unsigned gateway_ticket = 0x8;
constexpr unsigned gateway_lock = 0xc;

constexpr uint32_t link(unsigned generation, unsigned lanes) {
    return lanes << PCI_EXP_LNKSTA_NLW_SHIFT | generation;
}

}  // namespace

PciConfig::PciConfig(unsigned port, SendMessage send) : send_(std::move(send)) {
    constexpr uint8_t has_several_functions = 0x80;
    define(PCI_VENDOR_ID, 2, mellanox);
    define(PCI_DEVICE_ID, 2, run().config.pci_id);
    define(PCI_COMMAND, 2, 0, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
    define(PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
    define(PCI_CLASS_PROG, 3, ethernet_class);
    define(PCI_HEADER_TYPE, 1, has_several_functions);
    define(PCI_BASE_ADDRESS_0, 4, 0, ~uint32_t{bar_size - 1});
    define(PCI_SUBSYSTEM_VENDOR_ID, 2, mellanox);
    define(PCI_SUBSYSTEM_ID, 2, 1);
    define(PCI_CAPABILITY_LIST, 1, express);

    define(express, 2, msix << 8 | PCI_CAP_ID_EXP);
    define(express + PCI_EXP_FLAGS, 2, 2);  // Version 2, an endpoint.
    define(express + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_RELAX_EN | PCI_EXP_DEVCTL_READRQ_512B,
           0x7fff);
    define(express + PCI_EXP_LNKCAP, 4, link(3, 16));
    define(express + PCI_EXP_LNKSTA, 2,
           run().faults.active(Fault::slow_pcie, port) ? link(1, 4) : link(3, 16));
    define(express + PCI_EXP_LNKCAP2, 4,
           PCI_EXP_LNKCAP2_SLS_2_5GB | PCI_EXP_LNKCAP2_SLS_5_0GB | PCI_EXP_LNKCAP2_SLS_8_0GB);

    define(msix, 2, gateway << 8 | PCI_CAP_ID_MSIX);
    define(msix + PCI_MSIX_FLAGS, 2, interrupt_vectors - 1,
           PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
    define(msix + PCI_MSIX_TABLE, 4, msix_table.start);
    define(msix + PCI_MSIX_PBA, 4, msix_pending_bits);
    table_.fill({0, 0, 0, PCI_MSIX_ENTRY_CTRL_MASKBIT});

    // Crash dumps are read through the vendor's gateway. This one has a lock, and nothing behind
    // it.
    define(gateway, 2, PCI_CAP_ID_VNDR);
    define(gateway + gateway_ticket, 4, 1);
    define(gateway + gateway_lock, 4, 0, ~0U);
}

void PciConfig::define(unsigned offset, unsigned size, uint32_t value, uint32_t writable) {
    for (unsigned byte = 0; byte < size; ++byte) {
        space_[offset + byte] = value >> 8 * byte;
        writable_[offset + byte] = writable >> 8 * byte;
    }
}

uint32_t PciConfig::read(unsigned offset, unsigned size) const {
    uint32_t value = 0;
    for (unsigned byte = 0; byte < size && offset + byte < space_.size(); ++byte) {
        value |= uint32_t{space_[offset + byte]} << 8 * byte;
    }
    return value;
}

void PciConfig::write(unsigned offset, unsigned size, uint32_t value) {
    for (size_t at = offset; at < std::min<size_t>(offset + size, space_.size());
         ++at, value >>= 8) {
        space_[at] = (space_[at] & ~writable_[at]) | (value & writable_[at]);
    }
    send_pending();
}

void PciConfig::write_msix(unsigned offset, uint32_t value) {
    table_[offset / 16][offset % 16 / 4] = value;
    send_pending();
}

void PciConfig::interrupt(unsigned vector) {
    pending_ |= uint64_t{1} << vector;
    send_pending();
}

void PciConfig::send_pending() {
    const uint32_t flags = read(msix + PCI_MSIX_FLAGS, 2);
    if ((flags & (PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL)) != PCI_MSIX_FLAGS_ENABLE) {
        return;
    }
    for (unsigned vector = 0; vector < interrupt_vectors; ++vector) {
        const auto& [low, high, data, control] = table_[vector];
        if ((pending_ >> vector & 1) != 0 && (control & PCI_MSIX_ENTRY_CTRL_MASKBIT) == 0) {
            pending_ &= ~(uint64_t{1} << vector);
            send_(uint64_t{high} << 32 | low, data);
        }
    }
}

}  // namespace mlxq::sim::firmware
