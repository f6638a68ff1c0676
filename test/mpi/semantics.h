// What the cases of mpi-semantics share.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define CHECK(condition) check(condition, #condition, __LINE__)

using namespace std::chrono_literals;
using Data = std::vector<int>;

// In ints: nothing, injected, eager, packetized and by rendezvous.
constexpr std::array sizes{0, 1, 32, 33, 300, 5000, 8192, 8193, 100'000};

inline MPI_Comm world;
inline int rank;
inline int ranks;
inline int partner;
inline bool sends;  // The partner receives.

inline void check(bool holds, const char* text, int line) {
    if (!holds) {
        std::fprintf(stderr, "rank %d, line %d: not %s\n", rank, line, text);
        MPI_Abort(world, 1);
    }
}

inline Data pattern(int size, int seed) {
    Data data(size);
    std::iota(data.begin(), data.end(), seed * 1'000'003U);
    return data;
}

using Cases = std::map<std::string, void (*)()>;
Cases window_cases();
