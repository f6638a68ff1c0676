// The virtual machine: QEMU, with the card attached.
#pragma once

#include <filesystem>

#include "child_process.h"
#include "file.h"
#include "guest/proxy.h"

namespace mlxq::guest {

// Destroying it ends QEMU.
class Machine {
public:
    // `directory` is the run's, and holds what mlxq-guest-init expects.
    explicit Machine(const std::filesystem::path& directory);

    int agent_socket() const { return agent_.get(); }
    void start_faults() { proxy_->start_faults(); }

    // Collects what QEMU has printed.
    void listen();
    // Ends QEMU, and returns its messages and the end of the guest's console.
    std::string last_words();

private:
    std::filesystem::path console_;
    sim::File ram_file_;
    sim::Mapping ram_;
    FileDescriptor agent_;
    std::optional<Proxy> proxy_;
    std::optional<ChildProcess> qemu_;
    std::string messages_;
};

}  // namespace mlxq::guest
