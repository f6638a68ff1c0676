// The ethdev program that measures every driver. `mlxq bench` runs it on a stepped card as
//     mlxq-bench-worker PLUGIN REQUEST...
// It prints one answer for each request, and stops at the first that fails.
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "port.h"
#include "tasks.h"

namespace mlxq::bench {
namespace {

// Only a driver that hangs takes this long.
constexpr unsigned request_seconds = 600;

bool serve(const char* request) {
    alarm(request_seconds);
    Answer answer;
    try {
        answer = perform(decode_request(request));
    } catch (const std::exception& error) {
        answer.error = error.what();
    }
    std::puts(encode(answer).c_str());
    return answer.error.empty();
}

}  // namespace
}  // namespace mlxq::bench

int main(int argc, char** argv) try {
    if (argc < 3) {
        std::fputs("This program is run by mlxq bench; see mlxq bench --help.\n", stderr);
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    unsetenv("MLXQ_DEVARGS");  // A cell states all its devargs.
    // All the requests of one worker have the same task.
    mlxq::bench::start_eal(argv[1],
                           mlxq::bench::decode_request(argv[2]).task == mlxq::bench::Task::time);
    std::puts(mlxq::bench::worker_ready);
    return std::all_of(argv + 2, argv + argc, mlxq::bench::serve) ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
