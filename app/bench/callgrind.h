// Running the worker under callgrind, and reading what it counted.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "protocol.h"

namespace mlxq::bench {

struct Instructions {
    Cost bursts;
    double rdma_core = 0;  // The part inside libibverbs and its providers, with what they call.

    double outside_rdma_core() const { return bursts.total() - rdma_core; }
};

// Whether this is an arm64 build under buildtools/in-arm64, where a QEMU plugin stands in for
// callgrind. That tells no library from another, and no time from the emulator's.
bool is_emulated();

// The words that go before the worker's. Its Nth dump is written to `output`.N.
std::vector<std::string> callgrind_command(const std::filesystem::path& output);

// Instructions per packet in one dump.
Instructions read_dump(const std::filesystem::path& dump, unsigned packets);

}  // namespace mlxq::bench
