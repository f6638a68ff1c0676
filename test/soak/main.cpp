// mlxq-soak PLUGIN PATH FRAMES SEED, under `mlxq sim --stepped`. buildtools/soak runs it.
#include <fmt/core.h>

#include <cstdio>

#include "soak.h"

int main(int argc, char** argv) try {
    using namespace mlxq;
    if (argc != 5) {
        std::fputs("Usage: mlxq-soak PLUGIN direct|verbs FRAMES SEED\n", stderr);
        return 2;
    }
    const std::string path = argv[2];
    const uint64_t frames = std::stoull(argv[3]);
    const uint64_t seed = std::stoull(argv[4]);
    bench::start_eal(argv[1]);

    const bench::Driver driver{
        .name = "net_mlxq", .device = "net_mlxq0,iface=sim0,path=" + path, .burst_mode = path};
    const bench::Workload plain{
        .frame_sizes = {1514}, .queues = 2, .descriptors = 256, .fast_free = true, .rss = true};
    const bench::Workload chained{
        .frame_sizes = {7000}, .queues = 2, .descriptors = 256, .scatter = true, .rss = true};
    fmt::print("plain: {}\n", soak::Soak(driver, plain, seed).run(frames / 2));
    fmt::print("chained: {}\n", soak::Soak(driver, chained, seed + 1).run(frames / 2));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "mlxq-soak: %s\n", error.what());
    return 1;
}
