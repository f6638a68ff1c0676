// mlxq-fuzz COUNT: stands in for libFuzzer in an ordinary build, with seeded random inputs.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "fuzz.h"

int main(int argc, char** argv) {
    const int count = argc == 2 ? std::atoi(argv[1]) : 0;
    std::mt19937 dice(1);
    for (int run = 0; run < count; ++run) {
        // Most fields are valid only when they are small.
        std::vector<uint8_t> input(dice() % (4U << dice() % 7));
        std::ranges::generate(input, [&] { return dice() & 0xff >> dice() % 9; });
        LLVMFuzzerTestOneInput(input.data(), input.size());
    }
    std::printf("%d inputs\n", count);
}
