// Holds results to their limits.
#pragma once

#include <string>
#include <vector>

#include "measure.h"

namespace mlxq::bench {

struct Verdict {
    std::string cell;
    std::string quantity;
    double value = 0;
    double limit = 0;

    bool met() const { return value <= limit; }
};

// One verdict for each limit whose quantity was measured.
std::vector<Verdict> judge(const std::vector<Result>& results);

}  // namespace mlxq::bench
