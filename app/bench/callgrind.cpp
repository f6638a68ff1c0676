#include "callgrind.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace mlxq::bench {
namespace {

constexpr const char* counter_variable = "MLXQ_QEMU_COUNTER";

bool is_rdma_core(const std::string& object) {
    const std::string name = std::filesystem::path(object).filename();
    return name.starts_with("libibverbs.") || name.starts_with("libmlx4") ||
           name.starts_with("libmlx5");
}

}  // namespace

bool is_emulated() {
    return std::getenv(counter_variable) != nullptr;
}

std::vector<std::string> callgrind_command(const std::filesystem::path& output) {
    if (const char* plugin = std::getenv(counter_variable)) {
        return {"env", std::string("QEMU_PLUGIN=") + plugin, "MLXQ_COUNTS=" + output.string()};
    }
    std::string option = "--callgrind-out-file=";
    for (const char letter : output.string()) {
        option.append(letter == '%' ? 2 : 1, letter);
    }
    return {"valgrind",
            "--tool=callgrind",
            "--quiet",
            "--vgdb=no",
            "--instr-atstart=no",
            "--collect-atstart=no",
            "--compress-strings=no",
            "--compress-pos=no",
            option};
}

// Only calls matter here. Each is a "cob=" line (if it leaves the object), a "cfn=" line, a
// "calls=" line, and then the caller's source line with the inclusive cost.
Instructions read_dump(const std::filesystem::path& dump, unsigned packets) {
    Instructions counted;
    std::ifstream file(dump);
    std::string object;
    std::string called_object;
    std::string called_function;
    for (std::string line; std::getline(file, line);) {
        const std::string value = line.substr(line.find('=') + 1);
        if (line.starts_with("ob=")) {
            object = value;
        } else if (line.starts_with("cob=")) {
            called_object = value;
        } else if (line.starts_with("cfn=")) {
            called_function = value;
        } else if (line.starts_with("calls=") && std::getline(file, line)) {
            const size_t space = line.rfind(' ');
            const double cost = space == std::string::npos ? 0 : std::stod(line.substr(space));
            if (called_function == "bench_rx_burst") {
                counted.bursts.rx += cost / packets;
            } else if (called_function == "bench_tx_burst") {
                counted.bursts.tx += cost / packets;
            } else if (is_rdma_core(called_object) && !is_rdma_core(object)) {
                counted.rdma_core += cost / packets;
            }
            called_object.clear();
        }
    }
    if (counted.bursts.rx == 0) {
        throw std::runtime_error("callgrind counted no burst; is the worker stripped?");
    }
    return counted;
}

}  // namespace mlxq::bench
