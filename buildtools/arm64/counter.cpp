// A QEMU plugin that counts the instructions of the benchmark's bursts, where callgrind cannot run.
//
// The worker names its two burst functions in a system call that no kernel has, and ends the count
// with another. Like callgrind, the plugin counts each call with all that it calls, and writes its
// Nth result to $MLXQ_COUNTS.N in callgrind's format.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

#include "../../app/bench/worker/emulator.h"

// Debian ships no qemu-plugin.h. These are from version 1 of the interface.
extern "C" {
struct qemu_plugin_tb;
using PluginId = uint64_t;
using SyscallHook = void(PluginId, unsigned vcpu, int64_t number, uint64_t, uint64_t, uint64_t,
                         uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_syscall_cb(PluginId, SyscallHook*);
void qemu_plugin_register_vcpu_tb_trans_cb(PluginId, void (*)(PluginId, qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(qemu_plugin_tb*, void (*)(unsigned vcpu, void* data),
                                          int flags, void* data);
size_t qemu_plugin_tb_n_insns(const qemu_plugin_tb*);
uint64_t qemu_plugin_tb_vaddr(const qemu_plugin_tb*);
}

namespace {

// A run of instructions that QEMU translates and executes as one. It ends at a branch.
struct Block {
    uint64_t address;
    uint64_t instructions;
};

struct Burst {
    const char* name;
    uint64_t address = 0;
    uint64_t instructions = 0;
};

std::array<Burst, 2> bursts{{{"bench_rx_burst"}, {"bench_tx_burst"}}};
Burst* running = nullptr;
uint64_t return_address = 0;

void count(unsigned vcpu, void* data) {
    if (vcpu != 0 || bursts[0].address == 0) {
        return;
    }
    const Block& block = *static_cast<const Block*>(data);
    if (running != nullptr && block.address == return_address) {
        running = nullptr;
    }
    for (Burst& burst : bursts) {
        running = block.address == burst.address ? &burst : running;
    }
    if (running != nullptr) {
        running->instructions += block.instructions;
    } else {
        return_address = block.address + block.instructions * sizeof(uint32_t);
    }
}

void watch(PluginId, qemu_plugin_tb* block) {
    qemu_plugin_register_vcpu_tb_exec_cb(
        block, count, 0, new Block{qemu_plugin_tb_vaddr(block), qemu_plugin_tb_n_insns(block)});
}

void write_counts() {
    static unsigned dumps = 0;
    std::ofstream file(std::getenv("MLXQ_COUNTS") + ("." + std::to_string(++dumps)));
    for (const Burst& burst : bursts) {
        file << "cfn=" << burst.name << "\ncalls=1 0\n0 " << burst.instructions << "\n";
    }
}

void obey(PluginId, unsigned, int64_t number, uint64_t rx, uint64_t tx, uint64_t, uint64_t,
          uint64_t, uint64_t, uint64_t, uint64_t) {
    if (number != mlxq::bench::emulator_call) {
        return;
    }
    if (rx == 0) {
        write_counts();
    }
    bursts = {{{bursts[0].name, rx}, {bursts[1].name, tx}}};
}

}  // namespace

extern "C" {
int qemu_plugin_version = 1;

int qemu_plugin_install(PluginId id, const void*, int, char**) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, watch);
    qemu_plugin_register_vcpu_syscall_cb(id, obey);
    return 0;
}
}
