#pragma once

#include <cstdint>
#include <random>

namespace mlxq::sim {

// The source of --seed's irregularity.
class Chance {
public:
    Chance(bool enabled, uint64_t seed) : enabled_(enabled), engine_(seed) {}

    bool enabled() const { return enabled_; }

    // Returns a number from 1 to `most`. Without a seed, it is always `most`.
    unsigned up_to(unsigned most) { return enabled_ && most > 1 ? 1 + engine_() % most : most; }
    bool one_in(unsigned odds) { return enabled_ && engine_() % odds == 0; }

private:
    bool enabled_;
    std::mt19937_64 engine_;
};

}  // namespace mlxq::sim
