#pragma once

#include <functional>
#include <string>
#include <vector>

namespace mlxq::bench {

// From now on, Ctrl-C ends the commands that are running and makes run_process throw.
void unwind_on_interrupt();

// Runs a command to its end, passing on each line of its stdout and stderr. Returns how it ended,
// in words, or nothing if it succeeded.
std::string run_process(const std::vector<std::string>& command,
                        const std::function<void(const std::string&)>& on_line);

}  // namespace mlxq::bench
