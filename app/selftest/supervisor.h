// Runs the cases on one driver, in workers that may crash or hang.
#pragma once

#include "child_process.h"
#include "selftest/report.h"

namespace mlxq::selftest {

using Seconds = std::chrono::duration<double>;

struct Timing {
    double timeout = 30;
    double seconds = 1;
};

std::vector<CaseName> list_cases();

// One line on stderr. On a terminal it replaces the last.
void show_progress(const std::string& text);

// Fills in each outcome that has none yet, up to an interruption or a failure of the cable case.
void run_cases(const PortPair& ports, const std::vector<CaseName>& cases, const Timing& timing,
               DriverRun& run);

}  // namespace mlxq::selftest
