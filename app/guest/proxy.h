// Attaches the card to QEMU, through one x-pci-proxy-dev for each PCI function.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "firmware/adapter.h"
#include "host/file_descriptor.h"

namespace mlxq::guest {

// The card runs in a thread of its own, so that a blocked stdout cannot stall the guest's bus.
class Proxy {
public:
    // There is a socket for each function. The proxy device has no MSI-X, so interrupts are written
    // to the guest's bus through QEMU's `qtest` socket.
    Proxy(const std::string& directory, std::span<uint8_t> ram,
          std::vector<FileDescriptor> functions, FileDescriptor qtest);

    void start_faults() { faults_started_ = true; }

private:
    void run(const std::stop_token& stop);
    // Returns false once QEMU has gone.
    bool serve(unsigned port);

    std::vector<FileDescriptor> functions_;
    FileDescriptor qtest_;
    sim::firmware::Adapter adapter_;
    std::atomic<bool> faults_started_ = false;
    std::jthread thread_;
};

}  // namespace mlxq::guest
