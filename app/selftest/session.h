#pragma once

#include "selftest/supervisor.h"

namespace mlxq::selftest {

struct Plan {
    std::vector<CaseName> cases;
    std::vector<std::string> drivers{"direct", "verbs", "stock"};
    std::string devargs;
    std::string stock_devargs;
    bool names_cases = false;
    bool hugepages = false;
    Timing timing;
};

// Takes the ports, runs the plan and gives the ports back, whatever happens meanwhile. It throws
// only before it has changed anything.
Report run_session(const PortPair& ports, const Plan& plan);

}  // namespace mlxq::selftest
