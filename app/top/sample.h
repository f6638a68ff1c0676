// Readings of a program's ports, in the form that --json prints.
#pragma once

#include "top/telemetry.h"

namespace mlxq::top {

// A list of ports, with totals only.
Json read_ports(Telemetry& program);

// Adds to each total its rate since the earlier reading.
void add_rates(Json& ports, const Json& earlier, double seconds);

// A table of the ports and their queues, with their losses below. The rates must be there.
std::vector<std::string> describe(const Json& ports);

}  // namespace mlxq::top
